"""Running text as a published language model reads it: with its line breaks, and no end symbols."""

from collections.abc import Iterable, Iterator
from itertools import islice

from depthplug.text.dictionary import SPECIAL_SYMBOLS, Dictionary
from depthplug.text.subwords import Tokenizers

RUNNING = "running"
"""The `sample_break_mode` of such a model. Its own tokens follow our special ones, in its order."""
_LINES = 4096  # are split into tokens at once


def running_samples(
    model: bytes, lines: Iterable[str], size: int
) -> Iterator[tuple[list[int], int]]:
    """Each has a token that is only read, and up to `size` more. With them come their UTF-8 bytes.

    That first token is the model's start symbol, if it has one, and else the token before.
    """
    tokenizer, stream, waiting = Tokenizers(model), iter(lines), list[int]()
    start, unclaimed = [] if tokenizer.start() is None else [Dictionary().bos()], 0
    first = start

    def taken(least: int) -> Iterator[tuple[list[int], int]]:
        nonlocal first, unclaimed
        while len(waiting) >= least:
            sample, waiting[:size] = [*first, *waiting[:size]], []
            yield sample, unclaimed
            first, unclaimed = start or sample[-1:], 0

    while text := "".join(f"{one}\n" for one in islice(stream, _LINES)):
        found = tokenizer.encoded(text)
        waiting += (one + len(SPECIAL_SYMBOLS) for one in found.ids)
        if not first and waiting:  # Nothing predicts the first token of all.
            first, text = [waiting.pop(0)], text[found.offsets[0][1] :]
        unclaimed += len(text.encode())
        yield from taken(size)
    yield from taken(1)
