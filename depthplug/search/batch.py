"""The search's clients that have all their sentences at the start."""

from collections.abc import Sequence
from itertools import groupby

from torch import Tensor

from depthplug.nn.cache import bucket
from depthplug.nn.masks import padded
from depthplug.search.beam import BeamSearch
from depthplug.search.hypotheses import Hypothesis
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan

TOKENS_PER_LINE = 64
"""A batch of long lines is made smaller, to hold this many source tokens per line asked for."""
_REFILL_SHARE = 4  # The encoder is slow on few sentences, so one in so many rows must be free.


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
    return [found[one] for one in numbers]


def search_all(
    plan: Plan,
    sources: Sequence[Sequence[int]],
    options: SearchOptions,
    limits: Sequence[int],
    size: int,
    prefix: Sequence[int] = (),
    start: int | None = None,
) -> list[list[Hypothesis]]:
    """As `search`, for any number of `sources`, of which at most `size` run at once.

    The longest go first, so that the cache has its size at once, and the last rows end together.
    """

    def rows_for(place: int) -> int:
        return max(size * TOKENS_PER_LINE // bucket(len(sources[place]), TOKENS_PER_LINE), 1)

    encoder, outputs = plan.model.encoder, dict[int, list[Hypothesis]]()
    order = sorted(range(len(sources)), key=lambda place: -len(sources[place]))
    for most, group in groupby(order, rows_for):
        rows = min(most, len(places := list(group)))
        running, taken = BeamSearch([plan], options, rows, start), 0
        while taken < len(places) or running.running:
            least = min(-(-rows // _REFILL_SHARE), len(places) - taken)
            if least and (free := min(running.free, rows - running.running)) >= least:
                new, taken = places[taken : taken + free], min(taken + free, len(places))
                tokens = padded([sources[x] for x in new], encoder.pad, encoder.device, left=True)
                running.admit(tokens, [limits[one] for one in new], [prefix] * len(new))
            running.step()
            for number, found in running.collect().items():
                outputs[places[number]] = found
    return [outputs[place] for place in range(len(sources))]
