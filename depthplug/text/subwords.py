"""Applying a subword model: SentencePiece, or the BPE of subword-nmt and fastBPE.

Joining subwords needs no model, so a model and its library are loaded only to split.
"""

import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from depthplug.base.errors import DepthplugError
from depthplug.text.pipeline import SUBWORD_FILES, Pipeline

_SPACE = "\u2581"
_BYTES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_CONTINUATION = re.compile(r"<0x[89AB].>")


def byte_pieces(text: str) -> list[str]:
    return [f"<0x{byte:02X}>" for byte in text.encode()]


def decode_bytes(text: str) -> str:
    """`text` with characters for its runs of byte pieces. Bytes that make none are left out."""
    return _BYTES.sub(
        lambda run: bytes.fromhex("".join(_BYTE.findall(run[0]))).decode(errors="ignore"), text
    )


class Segmenter:
    """With no subwords, a symbol is a word."""

    def split(self, text: str) -> list[str]:
        """Text to dictionary symbols."""
        return text.split()

    def join(self, symbols: Sequence[str]) -> str:
        """Dictionary symbols to text."""
        return " ".join(symbols)

    def starts_word(self, symbols: Sequence[str], place: int) -> bool:
        """Whether `symbols[place]`, which is not the first, begins a word."""
        return True

    def starts_character(self, symbol: str) -> bool:
        return not _CONTINUATION.fullmatch(symbol)

    def can_make(self, symbol: str) -> bool:
        """Whether `split` may give this symbol of several characters."""
        return not has_subword_mark(symbol)


class SentencePiece(Segmenter):
    def __init__(self, model: bytes) -> None:
        self._stored = model

    @cached_property
    def _model(self) -> Any:
        import sentencepiece

        model = sentencepiece.SentencePieceProcessor()
        try:
            model.LoadFromSerializedProto(self._stored)
        except RuntimeError as error:
            raise _damaged("sentencepiece") from error
        return model

    def split(self, text: str) -> list[str]:
        if _SPACE not in text or self._model.encode("\n", out_type=str)[-1:] != ["<0x0A>"]:
            return list(self._model.encode(text, out_type=str))
        # SentencePiece would take its own mark for a space. No line holds a line feed.
        pieces = self._model.encode(text.replace(_SPACE, "\n"), out_type=str)
        return [x for one in pieces for x in (byte_pieces(_SPACE) if one == "<0x0A>" else [one])]

    def join(self, symbols: Sequence[str]) -> str:
        parts = (
            bytes.fromhex(byte[1])
            if (byte := _BYTE.fullmatch(one))
            else one.replace(_SPACE, " ").encode()
            for one in symbols
        )
        return b"".join(parts).decode(errors="ignore").strip(" ")

    def starts_word(self, symbols: Sequence[str], place: int) -> bool:
        return symbols[place].startswith(_SPACE)

    def can_make(self, symbol: str) -> bool:
        return not self._model.is_unknown(self._model.piece_to_id(symbol))

    def symbols(self) -> list[str]:
        """All pieces but the special ones."""
        model = self._model
        return [
            model.id_to_piece(index)
            for index in range(model.get_piece_size())
            if not (model.is_control(index) or model.is_unknown(index))
        ]


class BytePairs(Segmenter):
    """The codes of subword-nmt, or of fastBPE, which adds a count to each merge."""

    def __init__(self, codes: bytes) -> None:
        self._stored = codes

    @cached_property
    def _codes(self) -> Any:
        from subword_nmt.apply_bpe import BPE

        text = self._stored.decode("utf-8-sig", "replace")
        lines = [line.rstrip("\r ") for line in text.strip().split("\n")]
        if all(line.count(" ") == 2 for line in lines):
            lines = ["#version: 0.2", *(line.rsplit(" ", 1)[0] for line in lines)]
        if any(line.count(" ") != 1 for line in lines):
            raise _damaged("bpe")
        return BPE(io.StringIO("\n".join(lines)))

    def split(self, text: str) -> list[str]:
        if len(self._codes.cache) > 100_000:  # subword-nmt remembers every word
            self._codes.cache.clear()
        return list(self._codes.segment_tokens(text.split()))

    def join(self, symbols: Sequence[str]) -> str:
        return (" ".join(symbols) + " ").replace("@@ ", "").rstrip()

    def starts_word(self, symbols: Sequence[str], place: int) -> bool:
        return not symbols[place - 1].endswith("@@")

    def can_make(self, symbol: str) -> bool:
        merged, merges = symbol.removesuffix("@@"), self._codes.bpe_codes_reverse
        return len(merged) == 1 or merged in merges or f"{merged}</w>" in merges


def has_subword_mark(symbol: str) -> bool:
    return symbol.startswith(_SPACE) or symbol.endswith("@@")


def marked_subwords(symbols: Iterable[str]) -> str | None:
    """The kind of subwords that a dictionary's symbols show, for a model that records none."""
    kinds = Counter(
        "bpe" if one.endswith("@@") else "sentencepiece" if one.startswith(_SPACE) else ""
        for one in symbols
    )
    if kinds["bpe"] + kinds["sentencepiece"] <= kinds.total() / 20:
        return None
    return max("sentencepiece", "bpe", key=kinds.__getitem__)


def build_segmenter(pipeline: Pipeline, lang: str = "") -> Segmenter:
    if pipeline.subwords is None:
        return Segmenter()
    model = pipeline.subword_models.get(lang, pipeline.subword_model)
    return SentencePiece(model) if pipeline.subwords == "sentencepiece" else BytePairs(model)


def _damaged(kind: str) -> DepthplugError:
    return DepthplugError(f"{SUBWORD_FILES[kind]} is cut off or is not a subword model")
