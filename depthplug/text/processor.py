"""A model's text pipeline at work: raw text to dictionary symbols, and back."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError
from depthplug.text.characters import one_line, plain_source, single_spaces
from depthplug.text.pipeline import INDIC, OWN_SUBWORD_FILES, SUBWORD_FILES
from depthplug.text.sentences import split_sentences
from depthplug.text.subwords import build_segmenter, marked_subwords
from depthplug.text.tags import PublishedTags
from depthplug.text.vocabulary import Vocabulary, each_symbol

if TYPE_CHECKING:
    from depthplug.text.indic import IndicText
    from depthplug.text.moses import Moses

_NO_SUBWORD = re.compile(r".|madeupword.*|[<\[_].*[>\]_]")
_CHECKED_SYMBOLS = 8000  # The rarest are often stray characters.


class TextProcessor:
    """Normalisation, Moses tokenisation, lowercasing and subwords, for one language.

    Each library is imported when its step first runs.
    """

    def __init__(
        self, vocabulary: Vocabulary, lang: str, *, source: bool = False, tokenized: bool = False
    ) -> None:
        """
        Args:
            source: whether the text is only ever read by a model, and so may be normalised.
            tokenized: whether the text that comes in and goes out is tokenised.
        """
        self._pipeline = pipeline = vocabulary.pipeline
        if tokenized and pipeline.tokenizer is None:
            raise DepthplugError("--tokenized needs a model with a tokeniser, or --tokenizer moses")
        self.lang, self._source, self.tokenized = lang, source, tokenized
        is_target = lang == vocabulary.target_lang and not source
        dictionary = vocabulary.target_dictionary if is_target else vocabulary.source_dictionary
        self._dictionary = "" if pipeline.lossless else dictionary
        common = islice(each_symbol(self._dictionary), _CHECKED_SYMBOLS)
        kind = pipeline.subwords or marked_subwords(common)
        self.has_subwords = kind is not None
        self.segmenter = build_segmenter(replace(pipeline, subwords=kind), lang, source=source)
        self._checked = isinstance(vocabulary.tags, PublishedTags)  # Its files came together.

    @cached_property
    def _tokenizer(self) -> "Moses | IndicText":
        from depthplug.text.indic import IndicText
        from depthplug.text.moses import Moses

        pipeline = self._pipeline
        return IndicText(self.lang) if pipeline.tokenizer == INDIC else Moses(pipeline, self.lang)

    @cached_property
    def _normalize_punctuation(self) -> Callable[[str], str]:
        from depthplug.text.moses import punctuation_normalizer

        return punctuation_normalizer(self.lang)

    def check(self) -> None:
        """Refuse a subword model that is missing, damaged, or not that of the dictionary."""
        pipeline, lang = self._pipeline, self.lang
        if pipeline.subwords is None:
            if self.has_subwords:
                raise DepthplugError(
                    "the model's dictionary holds subwords, but no subword model is known: pass "
                    "--data with a folder that has its dict.*.txt and its sentencepiece.model or "
                    "bpecodes"
                )
        else:
            name = {**SUBWORD_FILES, **OWN_SUBWORD_FILES}[pipeline.subwords].format(lang)
            advice = f"put that language's own beside the dictionary, as {name}"
            if not (pipeline.subword_model or lang in pipeline.subword_models):
                raise DepthplugError(f"there is no subword model for '{lang}': {advice}")
            self.segmenter.split("")
            common = islice(each_symbol(self._dictionary), _CHECKED_SYMBOLS)
            made = [self.segmenter.can_make(x) for x in common if not _NO_SUBWORD.fullmatch(x)]
            # With a model for each side, as in OPUS-MT, one dictionary has the subwords of both.
            if sum(made) < 0.8 * len(made) and not pipeline.source_model:
                raise DepthplugError(
                    f"the subword model makes only {sum(made) / len(made):.0%} of the subwords in "
                    f"dict.{lang}.txt: {advice}"
                )
        self._checked = True

    def sentences(self, text: str) -> list[str]:
        """Those of a source line, for `encode`."""
        text = one_line(text)
        return split_sentences(plain_source(text) if self._pipeline.lossless else text, self.lang)

    def words(self, text: str) -> str:
        """Every step before the subwords."""
        pipeline, text = self._pipeline, one_line(text)
        if not pipeline.lossless:
            text = text.lstrip("\ufeff")
            if pipeline.normalization == "moses":
                text = self._normalize_punctuation(text)
            text = " ".join(text.split())
        else:
            text = plain_source(text) if self._source else single_spaces(text)
        if pipeline.tokenizer is not None:
            text = (
                self._tokenizer.escape_once(text)
                if self.tokenized
                else self._tokenizer.tokenize(text)
            )
        return text.lower() if pipeline.lowercase else text

    def encode(self, text: str) -> list[str]:
        if not self._checked:
            self.check()
        return self.segmenter.split(self.words(text))

    def decode(self, pieces: Sequence[str]) -> str:
        text = self.segmenter.join(pieces)
        if self._pipeline.tokenizer is not None and not self.tokenized:
            text = self._tokenizer.detokenize(text)
        return one_line(text)
