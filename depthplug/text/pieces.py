"""Cutting a line that is longer than a model's limit."""

from collections.abc import Iterator
from itertools import chain, pairwise

from depthplug.text.subwords import Segmenter

_SENTENCE_ENDS = (".", "!", "?", "…")
_UNSPACED_SENTENCE_ENDS = ("。", "！", "？")  # noqa: RUF001


def cut_into_pieces(symbols: list[str], limit: int, segmenter: Segmenter) -> list[list[str]]:
    """`symbols` whole if they fit, else sentence by sentence, and those between words."""
    if len(symbols) <= limit:
        return [symbols]
    ends = [
        place
        for place in range(1, len(symbols))
        if symbols[place - 1].endswith(_UNSPACED_SENTENCE_ENDS)
        or (symbols[place - 1].endswith(_SENTENCE_ENDS) and segmenter.starts_word(symbols, place))
    ]
    return [
        piece
        for start, stop in pairwise([0, *ends, len(symbols)])
        for piece in _between_words(symbols[start:stop], limit, segmenter)
    ]


def _between_words(symbols: list[str], limit: int, segmenter: Segmenter) -> Iterator[list[str]]:
    start = 0
    while len(symbols) - start > limit:
        places = range(start + limit, start, -1)
        words = (one for one in places if segmenter.starts_word(symbols, one))
        characters = (one for one in places if segmenter.starts_character(symbols[one]))
        stop = next(chain(words, characters), start + limit)
        yield symbols[start:stop]
        start = stop
    yield symbols[start:]
