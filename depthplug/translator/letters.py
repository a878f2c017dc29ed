"""Giving back the capitals that a model cannot write, such as T5's Ä and Ö."""

from functools import cached_property

import regex

from depthplug.nn.model import TranslationModel
from depthplug.search.forcing import log_likelihoods
from depthplug.text.codec import UNWRITTEN, Codec
from depthplug.text.languages import base_language

# Each candidate costs a pass, so T5's languages are offered their own letters alone.
_OWN_LETTERS = {"de": "äöü", "fr": "àâçèéêîôùû", "ro": "ăâîșşțţ"}
_ALONE = {"fr": ["à"], "it": ["è"], "pt": ["é"]}  # words of one such letter
_WORD = regex.compile(rf"(?<![\p{{L}}{UNWRITTEN}]){UNWRITTEN}(?!\p{{Lu}}\p{{Ll}})(\p{{L}}*)")


class Letters:
    """The model writes <unk> for such a capital. It is asked which small letter would fit there."""

    def __init__(self, codec: Codec) -> None:
        self._codec, self._lang = codec, base_language(codec.target_text.lang)

    @cached_property
    def _small(self) -> list[str]:
        alphabet = self._codec.target_alphabet
        letters = _OWN_LETTERS.get(self._lang, alphabet.spelt)
        cased = (one for one in sorted(letters) if one.islower() and len(one.upper()) == 1)
        return [one for one in cased if not alphabet.lacks(one) and alphabet.lacks(one.upper())]

    def restored(self, model: TranslationModel, source: list[int], output: str) -> str:
        """Each word that starts with an unwritten letter gets one."""
        codec, room = self._codec, model.decoder.config.max_positions

        def indices(text: str) -> list[int]:
            return codec.target_indices(codec.target_text.encode(text))

        while self._small and (word := _WORD.search(output)):
            letters = self._small if word[1] else _ALONE.get(self._lang, [])
            before = [codec.start, *codec.prefix, *indices(output[: word.start()])]
            targets = [[*before, *indices(one + word[1])] for one in letters]
            if not targets or max(map(len, targets)) > room:
                break
            scores = log_likelihoods(model, source, targets, len(before))
            best = letters[scores.index(max(scores))]
            output = output[: word.start()] + best.upper() + output[word.start(1) :]
        return output
