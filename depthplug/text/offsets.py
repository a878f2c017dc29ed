"""Where in a text its symbols stand."""

import html
from collections.abc import Iterator, Sequence

from depthplug.text.subwords import Segmenter, is_byte

_SLACK = 3  # characters that a text pipeline may have dropped


def offsets(text: str, symbols: Sequence[str], segmenter: Segmenter) -> Iterator[tuple[int, int]]:
    """The start and the end of each. One that is spelt otherwise is taken to come next."""
    lower, place = text.lower() if len(text.lower()) == len(text) else text, 0
    for symbol in symbols:
        if not segmenter.starts_character(symbol):
            yield place - 1, place
            continue
        shown = "?" if is_byte(symbol) else html.unescape(segmenter.join([symbol])).lower()
        shown = "-" if shown == "@-@" else "?" if shown == "<unk>" else shown
        while text[place : place + 1].isspace():
            place += 1
        found = -1 if is_byte(symbol) else lower.find(shown, place, place + len(shown) + _SLACK)
        start = min(max(found, place), len(text) - 1)
        place = min(start + len(shown), len(text))
        yield start, max(place, start + 1)
