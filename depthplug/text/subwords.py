"""Subword models: applying and learning SentencePiece or subword-nmt BPE."""

import io
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, redirect_stderr
from typing import Protocol

import sentencepiece

from depthplug.base.errors import DepthplugError
from depthplug.text.vocabulary import SUBWORD_FILES, Pipeline

# SentencePiece holds its training text in memory, so it gets a random sample of a large corpus.
_SAMPLE_SENTENCES = 2_000_000


class Segmenter(Protocol):
    def split(self, text: str) -> list[str]:
        """Text to dictionary symbols."""

    def join(self, symbols: list[str]) -> str:
        """Dictionary symbols to text."""

    def starts_word(self, symbols: list[str], place: int) -> bool:
        """Whether `symbols[place]`, which is not the first, begins a word."""


class Words:
    """No subwords."""

    def split(self, text: str) -> list[str]:
        return text.split()

    def join(self, symbols: list[str]) -> str:
        return " ".join(symbols)

    def starts_word(self, symbols: list[str], place: int) -> bool:
        return True


class SentencePiece:
    def __init__(self, model: bytes) -> None:
        self._model = sentencepiece.SentencePieceProcessor()
        self._model.LoadFromSerializedProto(model)
        self._has_bytes = self._model.is_byte(self._model.piece_to_id("<0x41>"))

    def split(self, text: str) -> list[str]:
        return list(self._model.encode(text, out_type=str))

    def join(self, symbols: list[str]) -> str:
        if self._has_bytes:
            return str(self._model.decode_pieces(symbols))
        return "".join(symbols).replace("▁", " ").strip()  # keeps <unk>, as fairseq does

    def starts_word(self, symbols: list[str], place: int) -> bool:
        return symbols[place].startswith("▁")

    def symbols(self) -> list[str]:
        """All pieces but the special ones."""
        model = self._model
        return [
            model.id_to_piece(index)
            for index in range(model.get_piece_size())
            if not (model.is_control(index) or model.is_unknown(index))
        ]


class BytePairs:
    """The codes of subword-nmt, or of fastBPE, which adds a count to each merge."""

    def __init__(self, codes: bytes) -> None:
        from subword_nmt.apply_bpe import BPE

        lines = [line.rstrip("\r ") for line in codes.decode("utf-8-sig").strip().split("\n")]
        if all(line.count(" ") == 2 for line in lines):
            lines = ["#version: 0.2", *(line.rsplit(" ", 1)[0] for line in lines)]
        if any(line.count(" ") != 1 for line in lines):
            raise ValueError("each line must be one merge")
        self._codes = BPE(io.StringIO("\n".join(lines)))

    def split(self, text: str) -> list[str]:
        if len(self._codes.cache) > 100_000:  # subword-nmt remembers every word
            self._codes.cache.clear()
        return list(self._codes.segment_tokens(text.split()))

    def join(self, symbols: list[str]) -> str:
        return (" ".join(symbols) + " ").replace("@@ ", "").rstrip()

    def starts_word(self, symbols: list[str], place: int) -> bool:
        return not symbols[place - 1].endswith("@@")


def build_segmenter(pipeline: Pipeline) -> Segmenter:
    if pipeline.subwords is None:
        return Words()
    try:
        if pipeline.subwords == "sentencepiece":
            return SentencePiece(pipeline.subword_model)
        return BytePairs(pipeline.subword_model)
    except (RuntimeError, ValueError) as error:
        name = SUBWORD_FILES[pipeline.subwords]
        raise DepthplugError(f"{name} is cut off or is not a subword model") from error


def learn_byte_pairs(words: Mapping[str, int], merges: int) -> bytes:
    """subword-nmt's codes from word counts. It stops early if no pair occurs twice."""
    from subword_nmt.learn_bpe import learn_bpe

    codes, counts = io.StringIO(), (f"{word} {count}\n" for word, count in words.items())
    # Its progress bar would fill a log file.
    with nullcontext() if sys.stderr.isatty() else redirect_stderr(io.StringIO()):
        learn_bpe(counts, codes, merges, is_dict=True)
    return codes.getvalue().encode()


def piece_dictionary(model: bytes) -> str:
    """Every piece gets an entry, so that no text which the subword model covers is unknown."""
    return "".join(f"{symbol} 1\n" for symbol in SentencePiece(model).symbols())


def learn_sentencepiece(
    sentences: Iterator[str], size: int, character_coverage: float, *, at_most: bool = False
) -> bytes:
    """A BPE model of `size` types, or `at_most` so many, with fairseq's four special symbols."""
    model = io.BytesIO()
    sentencepiece.set_random_generator_seed(1)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences,
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=not at_most,
            character_coverage=character_coverage,
            input_sentence_size=_SAMPLE_SENTENCES,
            bos_id=0,
            pad_id=1,
            eos_id=2,
            unk_id=3,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if most := re.search(r"value <= (\d+)", str(error)):
            reason = f"too large for this text, which allows at most {most[1]}"
        elif least := re.search(r"\d+ vs (\d+)", str(error)):
            reason = (
                f"too small for this text's characters, which need at least {least[1]} "
                "(or lower --character-coverage)"
            )
        else:
            reason = f"SentencePiece failed: {' '.join(str(error).split())}"
        raise DepthplugError(f"--vocab-size {size}: {reason}") from error
    return model.getvalue()
