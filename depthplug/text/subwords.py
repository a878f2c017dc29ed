"""Applying a subword model: SentencePiece, the BPE of subword-nmt and fastBPE, or a tokenizer.json.

A model and its library are loaded at first use. The first two join subwords without one.
"""

import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

from depthplug.base.errors import DepthplugError
from depthplug.text.dictionary import SPECIAL_SYMBOLS
from depthplug.text.pipeline import SUBWORD_FILES, Pipeline

_SPACE, _BYTE_LEVEL_SPACE = "\u2581", "\u0120"
_BYTES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_CONTINUATION = re.compile(r"<0x[89AB].>")


def is_byte(symbol: str) -> bool:
    return _BYTE.fullmatch(symbol) is not None


def byte_pieces(text: str) -> list[str]:
    return [f"<0x{byte:02X}>" for byte in text.encode()]


def decode_bytes(text: str) -> str:
    """`text` with characters for its runs of byte pieces. Bytes that make none are left out."""
    return _BYTES.sub(
        lambda run: bytes.fromhex("".join(_BYTE.findall(run[0]))).decode(errors="ignore"), text
    )


class Segmenter:
    """With no subwords, a symbol is a word.

    Attributes:
        has_every_character: whether each character that it knows is a symbol of its own.
    """

    has_every_character = False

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
    has_every_character = True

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

    def symbols(self, *, special: bool = False) -> list[str]:
        """All pieces, with or without the `special` ones."""
        model = self._model
        return [
            model.id_to_piece(index)
            for index in range(model.get_piece_size())
            if special or not (model.is_control(index) or model.is_unknown(index))
        ]


class WithAdded(SentencePiece):
    """As transformers has it, an added token is a word of its own wherever it stands."""

    def __init__(self, model: bytes, added: Sequence[str]) -> None:
        super().__init__(model)
        self._added = frozenset(added)
        longest_first = sorted(added, key=len, reverse=True)
        self._parts = re.compile(f"({'|'.join(map(re.escape, longest_first))})").split

    def split(self, text: str) -> list[str]:
        split, parts = super().split, enumerate(self._parts(text))
        return [x for place, one in parts for x in ([one] if place % 2 else split(one.strip()))]

    def join(self, symbols: Sequence[str]) -> str:
        return super().join([_SPACE + one if one in self._added else one for one in symbols])

    def can_make(self, symbol: str) -> bool:
        return symbol in self._added or super().can_make(symbol)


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


class Tokenizers(Segmenter):
    """Hugging Face's. A user's text that looks like a special token stays text."""

    has_every_character = True

    def __init__(self, model: bytes) -> None:
        self._stored = model

    @property
    def _model(self) -> Any:
        return _tokenizer(self._stored)

    def encoded(self, text: str) -> Any:
        """The library's `Encoding`."""
        return self._model.encode(text, add_special_tokens=False)

    def start(self) -> int | None:
        """The index of the token that it puts before each text, if there is one."""
        found = self._model.encode("a")
        return found.ids[0] if found.special_tokens_mask[0] else None

    def split(self, text: str) -> list[str]:
        found = map(self._model.id_to_token, self.encoded(text).ids)
        # A unigram model has these among its own pieces.
        return [x for one in found for x in (one if one in SPECIAL_SYMBOLS[:3] else [one])]

    def join(self, symbols: Sequence[str]) -> str:
        indices = [one for one in map(self._model.token_to_id, symbols) if one is not None]
        return str(self._model.decode(indices, skip_special_tokens=True)).strip(" ")

    def starts_word(self, symbols: Sequence[str], place: int) -> bool:
        return symbols[place].startswith((_SPACE, _BYTE_LEVEL_SPACE))

    def can_make(self, symbol: str) -> bool:
        return self._model.token_to_id(symbol) is not None

    def indices(self) -> dict[str, int]:
        return dict(self._model.get_vocab())


@lru_cache(maxsize=2)
def _tokenizer(stored: bytes) -> Any:
    """Both sides and all pairs share it, as a large one takes a second to load."""
    from tokenizers import Tokenizer

    try:
        model = Tokenizer.from_buffer(stored)
    except ValueError as error:
        raise _damaged("tokenizers") from error
    model.no_truncation()
    model.no_padding()
    model.encode_special_tokens = True
    return model


def byte_level(indices: dict[str, int], merges: bytes) -> bytes:
    """GPT-2's two files as the model of `Tokenizers`."""
    from tokenizers import ByteLevelBPETokenizer

    lines = (one for one in merges.decode().splitlines() if one and not one.startswith("#version"))
    pairs = [tuple(one.split(" ")) for one in lines]
    return str(ByteLevelBPETokenizer(indices, pairs).to_str()).encode()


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


def build_segmenter(pipeline: Pipeline, lang: str = "", *, source: bool = False) -> Segmenter:
    if pipeline.subwords is None:
        return Segmenter()
    model = pipeline.subword_models.get(lang, pipeline.subword_model)
    model = pipeline.source_model if source and pipeline.source_model else model
    if pipeline.added:
        return WithAdded(model, pipeline.added)
    kinds = {"sentencepiece": SentencePiece, "bpe": BytePairs, "tokenizers": Tokenizers}
    return kinds[pipeline.subwords](model)


def _damaged(kind: str) -> DepthplugError:
    return DepthplugError(f"{SUBWORD_FILES[kind]} is cut off or is not a subword model")
