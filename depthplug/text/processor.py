"""A model's text pipeline at work: raw text to dictionary symbols, and back."""

from collections.abc import Callable
from functools import partial

from depthplug.base.errors import DepthplugError, check_choice
from depthplug.text.lines import one_line
from depthplug.text.subwords import Words, build_segmenter
from depthplug.text.vocabulary import TOKENIZERS, Vocabulary, symbols


class TextProcessor:
    """Normalisation, Moses tokenisation, lowercasing and subwords, for one language."""

    def __init__(self, vocabulary: Vocabulary, lang: str) -> None:
        pipeline = vocabulary.pipeline
        self.segmenter = build_segmenter(pipeline)
        self._lowercase = pipeline.lowercase
        self._normalize: Callable[[str], str] = str
        self._tokenize: Callable[[str], str] = str
        self._detokenize: Callable[[list[str]], str] | None = None

        known = symbols(vocabulary.source_dictionary) + symbols(vocabulary.target_dictionary)
        subwords = sum(one.startswith("▁") or one.endswith("@@") for one in known)
        if isinstance(self.segmenter, Words) and subwords > len(known) / 20:
            raise DepthplugError(
                "the model's dictionary holds subwords, but no subword model is known: pass --data "
                "with a folder that has its dict.*.txt and its sentencepiece.model or bpecodes"
            )
        if pipeline.normalization == "moses":
            from depthplug.text.moses import punctuation_normalizer

            self._normalize = punctuation_normalizer(lang)
        if pipeline.tokenizer is not None:
            check_choice("tokenizer", pipeline.tokenizer, TOKENIZERS)
            from sacremoses import MosesDetokenizer, MosesTokenizer

            from depthplug.text.moses import PerlTokenizer

            # Recipes differ in these two settings, and the dictionary shows which were used.
            split_hyphens = pipeline.split_hyphens
            if split_hyphens is None:
                split_hyphens = any("@-@" in one for one in known)
            self._tokenize = partial(
                (MosesTokenizer if pipeline.tokenizer == "moses" else PerlTokenizer)(lang).tokenize,
                aggressive_dash_splits=split_hyphens,
                escape=not any("'" in one or '"' in one for one in known),
                return_str=True,
            )
            self._detokenize = MosesDetokenizer(lang).detokenize

    def words(self, text: str) -> str:
        """Every step before the subwords."""
        text = self._tokenize(" ".join(self._normalize(one_line(text)).split()))
        return text.lower() if self._lowercase else text

    def encode(self, text: str) -> list[str]:
        return self.segmenter.split(self.words(text))

    def decode(self, pieces: list[str]) -> str:
        text = self.segmenter.join(pieces)
        return one_line(text if self._detokenize is None else self._detokenize(text.split()))
