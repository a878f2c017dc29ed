"""A model's text pipeline inside fairseq's commands, which know only symbols."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.data.data_utils import post_process

from depthplug.tasks.text.references import References
from depthplug.tasks.text.scorers import TextScorer, text_scorer
from depthplug.text.characters import check_characters, one_line
from depthplug.text.codec import Codec
from depthplug.text.metrics import bleu_tokenizer, build_bleu
from depthplug.text.subwords import decode_bytes
from depthplug.text.vocabulary import Vocabulary

_SEGMENTED = re.compile(r"^\u2581|\S@@ ")
_TOKENIZED = re.compile(r"(^| )(@-@|&quot;|&amp;|&#\d+;|\w*&apos;\w*)( |$)")


class _Spelled(str):
    """Symbols as fairseq prints them. The hooks that get this string need the `text` instead."""

    text: str


class SpellingDictionary(Dictionary):
    """Once it has a `raw_text`, its strings carry the text that they stand for."""

    raw_text: "RawText | None" = None

    def string(
        self, tensor: Any, bpe_symbol: Any = None, escape_unk: bool = False, *args: Any, **more: Any
    ) -> str:
        """`escape_unk` is how fairseq asks for a reference."""
        spelled: str = super().string(tensor, bpe_symbol, escape_unk, *args, **more)
        if bpe_symbol is not None and "<0x" in spelled:
            spelled = one_line(decode_bytes(spelled))
        text = self.raw_text
        if text is None or not text.is_on or not torch.is_tensor(tensor) or tensor.dim() != 1:
            return spelled
        result = _Spelled(spelled)
        result.text = text.expected.popleft() if escape_unk else text.read(self, tensor.tolist())
        return result


class RawText:
    """For one language pair. fairseq's commands take it as their --bpe.

    Attributes:
        is_on: whether `decode` gives raw text. fairseq's own BLEU counts symbols, and keeps them.
        expected: the references that fairseq-generate will ask for next.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        dictionaries: tuple[Dictionary, Dictionary],
        positions: int,
        splits: dict[Path, Any],
        *,
        tokenized: bool,
        tokenizer: Any = None,
        bpe: Any = None,
    ) -> None:
        """
        Args:
            splits: as `References` takes them.
            tokenizer, bpe: fairseq's, which replace the model's own steps.
        """
        if tokenizer is not None or bpe is not None:
            vocabulary = replace(vocabulary, pipeline=replace(vocabulary.pipeline, tokenizer=None))
        self._vocabulary, self._splits, self._tokenized = vocabulary, splits, tokenized
        self._source, self._target = dictionaries
        self._tokenizer, self._bpe = tokenizer, bpe
        self._came_segmented = self.is_on = False
        self.expected: deque[str] = deque()
        tokenized = tokenized and vocabulary.pipeline.tokenizer is not None
        self.codec = Codec(vocabulary, *dictionaries, positions, tokenized=tokenized)

    @cached_property
    def _references(self) -> References:
        lang = self._vocabulary.target_lang
        return References(self.codec, lang, self._splits, raw=not self._tokenized)

    def encode(self, text: str) -> str:
        """A constraint, which is in the target language."""
        if self._bpe is not None or _SEGMENTED.search(text):
            return self._by_hand(text)
        return " ".join(self.codec.target_text.encode(self._by_hand(text)))

    def decode(self, spelled: str) -> str:
        if isinstance(spelled, _Spelled):
            return spelled.text
        return self._undo_by_hand(spelled)

    def _by_hand(self, text: str) -> str:
        for step in filter(None, (self._tokenizer, self._bpe)):
            text = step.encode(text)
        return text

    def _undo_by_hand(self, text: str) -> str:
        text = one_line(decode_bytes(self._bpe.decode(text))) if self._bpe else text
        return str(self._tokenizer.decode(text)) if self._tokenizer else text

    def read(self, dictionary: Dictionary, tokens: list[int]) -> str:
        """The text of a source or an output, which may hold several sentences."""
        runs = groupby(tokens, dictionary.eos().__eq__)
        pieces = [[dictionary[one] for one in run] for is_end, run in runs if not is_end]
        if dictionary is self._source and self._bpe is None:
            return self._undo_by_hand(" ".join(map(self.codec.source_text.decode, pieces)))
        return self._target_text(pieces)

    def _target_text(self, pieces: list[list[str]]) -> str:
        by_us = self._bpe is None
        text = self.codec.decode(pieces) if by_us else " ".join(map(" ".join, pieces))
        return self._undo_by_hand(text)

    def source_pieces(self, lines: Sequence[str], *, split: bool) -> Iterator[list[list[int]]]:
        """Of each of fairseq-interactive's lines."""
        self.is_on = True
        self._came_segmented |= any(map(_SEGMENTED.search, lines))
        for line in lines:
            check_characters(line, "the input")
            if self._bpe is not None or self._is_segmented(line):
                symbols = self._by_hand(line).split()
                yield [self.codec.source_indices(symbols)] if symbols else []
            else:
                yield self.codec.encode(self._by_hand(line), split=split).pieces

    def _is_segmented(self, line: str) -> bool:
        """Whether it holds symbols already, as stock fairseq expects. BPE marks only some lines."""
        if _SEGMENTED.search(line):
            return True
        known = all(one in self._source or len(one) == 1 for one in line.split())
        if self._vocabulary.pipeline.subwords is None:
            return self.codec.source_text.has_subwords and (known or self._came_segmented)
        return known and bool(_TOKENIZED.search(line))

    def references(self, sample: dict[str, Any]) -> list[str]:
        rows = self._references.of_batch(sample, self._target.pad())
        return [self._target_text([symbols]) if raw is None else raw for raw, symbols in rows]

    def _bleu_settings(self) -> tuple[str, str, bool]:
        tokenize = "none" if self._tokenized else self._references.bleu_tokenizer
        return self._vocabulary.target_lang, tokenize, self._vocabulary.pipeline.lowercase

    def check_libraries(self) -> None:
        """Fail now, and not at the first validation, if one that scoring needs is missing."""
        vocabulary = self._vocabulary
        self.codec.decode([[]])
        build_bleu(vocabulary.target_lang, bleu_tokenizer(vocabulary.target_lang, []), False)

    def scorer(self, choice: Any) -> TextScorer | None:
        """For fairseq-generate's --scoring, if that is one of sacreBLEU's metrics."""
        scorer = text_scorer(choice, self._bleu_settings)
        self.is_on = scorer is not None
        return scorer

    def validation_bleu(
        self, sample: dict[str, Any], outputs: list[list[int]], remove_bpe: str | None
    ) -> tuple[Any, str, str]:
        """The batch's BLEU, its first output and its first reference."""
        texts = [self.read(self._target, one) for one in outputs]
        references = self.references(sample)
        if remove_bpe is not None and not self.codec.target_text.has_subwords:
            texts, references = (
                [post_process(x, remove_bpe) for x in one] for one in (texts, references)
            )
        score = build_bleu(*self._bleu_settings()).corpus_score(texts, [references])
        return score, texts[0], references[0]
