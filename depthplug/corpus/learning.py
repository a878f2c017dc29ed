"""Learning a new subword model from training text."""

import io
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, redirect_stderr

import sentencepiece

from depthplug.base.errors import DepthplugError
from depthplug.text.subwords import SentencePiece

logger = logging.getLogger(__name__)

_BYTES = 256
# SentencePiece holds its training text in memory, so it gets a random sample of a large corpus.
_SAMPLE_SENTENCES = 2_000_000
# It skips a line of more than 4,192 bytes, so it gets parts of at most 1,000 characters.
_PART = re.compile(r"\S.{0,999}(?= |$)|\S{1,1000}")
# fairseq would split a piece at a special space, so those go as bytes. So do SentencePiece's two
# marks: it would skip a line that holds the second.
_NEVER_A_PIECE = re.compile(r"[\s\0\u2581\u2585]+")


def learn_byte_pairs(words: Mapping[str, int], merges: int) -> bytes:
    """subword-nmt's codes from word counts. It stops early if no pair occurs twice."""
    from subword_nmt.learn_bpe import learn_bpe

    codes, counts = io.StringIO(), (f"{word} {count}\n" for word, count in words.items())
    # Its progress bar would fill a log file.
    with nullcontext() if sys.stderr.isatty() else redirect_stderr(io.StringIO()):
        learn_bpe(counts, codes, merges, is_dict=True)
    return codes.getvalue().encode()


def piece_dictionary(model: bytes) -> str:
    """Every piece gets an entry, so that no text is unknown."""
    return "".join(f"{symbol} 1\n" for symbol in SentencePiece(model).symbols())


def _parts(sentences: Iterable[str]) -> Iterator[str]:
    for sentence in sentences:
        yield from _PART.findall(_NEVER_A_PIECE.sub(" ", sentence))


def learn_sentencepiece(
    text: Callable[[], Iterable[str]],
    size: int,
    character_coverage: float,
    *,
    at_most: bool = False,
) -> bytes:
    """A BPE model that changes no character, of `size` types or `at_most` so many.

    They include fairseq's four special symbols, and the 256 bytes that spell all other characters.
    Where `size` has no room for the bytes, they come on top.
    """
    model = io.BytesIO()
    sentencepiece.set_random_generator_seed(1)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_parts(text()),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=not at_most,
            character_coverage=character_coverage,
            byte_fallback=True,
            normalization_rule_name="identity",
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
            if size + _BYTES >= int(least[1]):
                logger.info(
                    "--vocab-size %d has no room for the 256 bytes, which come on top", size
                )
                return learn_sentencepiece(text, size + _BYTES, character_coverage, at_most=True)
            reason = (
                f"too small for this text's characters, which need at least "
                f"{int(least[1]) - _BYTES} (or lower --character-coverage)"
            )
        else:
            reason = f"SentencePiece failed: {' '.join(str(error).split())}"
        raise DepthplugError(f"--vocab-size {size}: {reason}") from error
    return model.getvalue()
