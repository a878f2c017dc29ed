"""The search's clients that have all their sentences at the start."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from torch import Tensor

from depthplug.nn.cache import bucket
from depthplug.nn.masks import padded
from depthplug.search.beam import BeamSearch, checked
from depthplug.search.hypotheses import Hypothesis
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan

TOKENS_PER_LINE = 64
"""A batch of long lines is made smaller, to hold this many source tokens per line asked for."""
REFILL_SHARE = 4
"""The encoder is slow on few sentences, so one in so many rows must be free for a refill."""
_LONG = 128  # Real text has a few sentences up to this length, which would be slow on their own.
_MOST_PADDING = 32  # On a CPU, so many tokens cost the encoder more than a further call does.


class Wanted(NamedTuple):
    """A source's indices, with its length limit and its seed."""

    tokens: Sequence[int]
    limit: int
    seed: int


def rows_for(length: int, size: int) -> int:
    """How many sources of this length run at once, at a batch `size`."""
    if length <= _LONG:
        return size
    return max(size * TOKENS_PER_LINE // bucket(length, TOKENS_PER_LINE), 1)


def admit(
    running: BeamSearch, plan: Plan, new: Sequence[Wanted], prefix: Sequence[int]
) -> list[int]:
    """The numbers that `new` sources get, which come with the longest first."""
    encoder, numbers, start, padding = plan.model.encoder, list[int](), 0, 0
    may_split = encoder.device.type == "cpu" and running.refills
    for end in range(1, len(new) + 1):
        padding += len(new[start].tokens) - len(new[end].tokens) if end < len(new) else 0
        if end == len(new) or (may_split and padding > _MOST_PADDING):
            sources, limits, seeds = zip(*new[start:end], strict=True)
            tokens = padded(sources, encoder.pad, encoder.device, left=True)
            numbers += running.admit(tokens, limits, [prefix] * len(sources), seeds)
            start, padding = end, 0
    return numbers


def search(
    plans: Sequence[Plan],
    src_tokens: Tensor,
    options: SearchOptions,
    limits: Sequence[int],
    prefixes: Sequence[Sequence[int]] | None = None,
    start: int | None = None,
) -> list[list[Hypothesis]]:
    """The outputs of one (batch, time) tensor. The arguments are those of `BeamSearch`."""
    running, found = BeamSearch(plans, options, len(src_tokens), start), {}
    numbers = running.admit(src_tokens, limits, prefixes)
    while running.running:
        running.step()
        found.update(running.collect())
    return [checked(found[one]) for one in numbers]


def search_all(
    plan: Plan,
    sources: Sequence[Sequence[int]],
    options: SearchOptions,
    limits: Sequence[int],
    size: int,
    prefix: Sequence[int] = (),
    start: int | None = None,
    seeds: Sequence[int] = (),
) -> list[list[Hypothesis]]:
    """As `search`, for any number of `sources`, of which at most `size` run at once.

    The longest go first, so that the cache has its size at once, and the last rows end together.
    """
    outputs: dict[int, list[Hypothesis]] = {}
    order = sorted(range(len(sources)), key=lambda place: -len(sources[place]))
    for most, group in groupby(order, lambda place: rows_for(len(sources[place]), size)):
        rows = min(most, len(places := list(group)))
        running, taken = BeamSearch([plan], options, rows, start), 0
        while taken < len(places) or running.running:
            least = min(-(-rows // REFILL_SHARE), len(places) - taken)
            if least and (free := min(running.free, rows - running.running)) >= least:
                new, taken = places[taken : taken + free], min(taken + free, len(places))
                wanted = [Wanted(sources[x], limits[x], seeds[x] if seeds else x) for x in new]
                admit(running, plan, wanted, prefix)
            running.step()
            for number, found in running.collect().items():
                outputs[places[number]] = checked(found)
    return [outputs[place] for place in range(len(sources))]
