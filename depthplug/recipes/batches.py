"""Sharing out a recipe's batch among ranks, given that a rank's batch holds whole samples."""

import math
from typing import NamedTuple, Protocol

from depthplug.base.errors import DepthplugError

_TOLERANCE = 0.02
_LISTED_RANKS = 64


class Samples(Protocol):
    """How training samples fill a batch. A sentence pair counts as its longer side.

    Attributes:
        least: the lowest --max-tokens that leaves no ordinary sample out.
    """

    least: int

    def limit_for(self, tokens: float) -> int:
        """The --max-tokens whose batches come nearest to so many `tokens` on average."""

    def tokens_under(self, limit: int) -> float: ...


class EqualSamples:
    """All of one `size`. With a size of 1, this stands for data that is not there yet."""

    def __init__(self, size: int, least: int) -> None:
        self._size, self.least = size, least

    def limit_for(self, tokens: float) -> int:
        return max(round(tokens / self._size), 1) * self._size

    def tokens_under(self, limit: int) -> float:
        return limit // self._size * self._size


class Batching(NamedTuple):
    """It gives so many `tokens` an update."""

    ranks: int
    max_tokens: int
    update_freq: int
    tokens: int

    @property
    def flags(self) -> list[str]:
        """By default, fairseq would round each batch down to a multiple of 8 samples."""
        limits = "--max-tokens", self.max_tokens, "--update-freq", self.update_freq
        return [*map(str, limits), "--required-batch-size-multiple", "1"]


def share_out(batch: int, gpu_tokens: int, ranks: int, samples: Samples) -> Batching:
    """`batch` tokens an update, in the fewest steps of at most `gpu_tokens` on a rank."""
    if found := _fit(batch, gpu_tokens, ranks, samples):
        return found
    counts = [n for n in range(1, _LISTED_RANKS + 1) if _fit(batch, gpu_tokens, n, samples)]
    advice = f"the counts that fit, up to {_LISTED_RANKS}, are {_spans(counts)}"
    raise DepthplugError(
        f"{ranks} ranks cannot come within {_TOLERANCE:.0%} of {batch} tokens an update, as each "
        f"needs room for a sample of {samples.least} and has at most {gpu_tokens}: "
        + (advice if counts else "raise the settings gpu_tokens or batch")
    )


def _fit(batch: int, gpu_tokens: int, ranks: int, samples: Samples) -> Batching | None:
    found: list[Batching] = []
    for steps in range(math.ceil(batch / (ranks * gpu_tokens)), batch):
        limit = samples.limit_for(batch / (ranks * steps))
        if limit < samples.least or (found and limit != found[0].max_tokens):
            break
        tokens = round(samples.tokens_under(limit) * ranks * steps)
        if limit <= gpu_tokens and abs(tokens / batch - 1) <= _TOLERANCE:
            found.append(Batching(ranks, limit, steps, tokens))
        if limit == samples.least and tokens > batch:
            break
    return min(found, key=lambda one: abs(one.tokens - batch), default=None)


def _spans(numbers: list[int]) -> str:
    """Such as "1-4, 8"."""
    firsts = [one for one in numbers if one - 1 not in numbers]
    lasts = [one for one in numbers if one + 1 not in numbers]
    return ", ".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))
