"""Text in capitals, which few models have learned to read."""

from functools import lru_cache

import regex

from depthplug.text.dictionary import Dictionary
from depthplug.text.languages import base_language
from depthplug.text.processor import TextProcessor

_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
_DOTTED = "tr", "az"  # Their capital of i has a dot.


def is_in_capitals(text: str) -> bool:
    return text.isupper() and sum(map(str.isupper, text)) > 1


def in_capitals(text: str, lang: str) -> str:
    return (text.replace("i", "\u0130") if base_language(lang) in _DOTTED else text).upper()


class Recaser:
    """It gives each word the case in which the model spells it with few and frequent symbols."""

    def __init__(self, text: TextProcessor, dictionary: Dictionary) -> None:
        self._text, self._dictionary = text, dictionary
        self._usual = lru_cache(maxsize=2**14)(self._likeliest)

    def _indices(self, text: str) -> list[int]:
        return list(map(self._dictionary.index, self._text.encode(text)))

    def _likeliest(self, word: str) -> str:
        is_dotted = base_language(self._text.lang) in _DOTTED
        lower = (word.translate({0x49: 0x131, 0x130: "i"}) if is_dotted else word).lower()

        def cost(spelling: str) -> tuple[bool, int, int]:
            indices = self._indices(spelling)
            return self._dictionary.unk() in indices, len(indices), sum(indices)

        best = min(lower, word[0] + lower[1:], key=cost)
        return word if cost(word)[:2] < cost(best)[:2] and cost(word)[1] == 1 else best

    def __call__(self, sentence: str) -> str:
        def recased(word: "regex.Match[str]") -> str:
            before = sentence[max(word.start() - 2, 0) : word.start()]
            if before[-1:] in ("'", "\u2019") and before[:1].isalpha():
                return str(word[0]).lower()
            usual = self._usual(word[0])
            starts = word.start() == first or before in (". ", "! ", "? ")
            if starts and self._dictionary.unk() not in self._indices(word[0][0] + usual[1:]):
                return str(word[0][0] + usual[1:])
            return usual

        first = next((one.start() for one in _WORD.finditer(sentence)), 0)
        return str(_WORD.sub(recased, sentence))
