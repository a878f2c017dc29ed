"""Finished outputs, read from what a search has logged."""

import math
from dataclasses import dataclass, field

from depthplug.search.options import SearchOptions


@dataclass(frozen=True)
class Hypothesis:
    """A finished output.

    Attributes:
        tokens: ends with the end-of-sentence token.
        totals: the log-probability of the output up to each token.
        score: the last total, after the length penalty.
        exits: the decoder depth that predicted each token.
        drafts: how many drafted tokens were accepted, and how many were checked.
    """

    tokens: list[int]
    totals: list[float]
    score: float
    exits: list[int] = field(default_factory=list)
    encoder_depth: int | None = None
    drafts: tuple[int, int] = (0, 0)


def read_log(
    log: list[list[list[float]]],
    eos: int,
    options: SearchOptions,
    forced: int,
    encoder_depth: int | None = None,
    drafts: tuple[int, int] = (0, 0),
) -> list[Hypothesis]:
    """One sentence's outputs, best first, from its part of `Beams.log`.

    They are the first candidates that ended within the beam.

    Args:
        forced: the length of its prefix. One that is a whole output fills the n-best list.
    """
    beam = options.beam
    found: list[Hypothesis] = []
    for step, candidates in enumerate(log):
        for entry in candidates[:beam]:
            if entry[1] == eos and entry[0] > -math.inf and len(found) < beam:
                trail = [entry]
                for earlier in reversed(log[:step]):
                    trail.append(earlier[int(trail[-1][3])])
                totals, tokens, exits, _ = zip(*reversed(trail), strict=True)
                score = entry[0] / (1.0 if options.unnormalized else (step + 1) ** options.lenpen)
                notes = [*map(int, exits)], encoder_depth, drafts
                found.append(Hypothesis([*map(int, tokens)], [*totals], score, *notes))
        if found and step < forced:
            found *= beam // len(found)
    return sorted(found, key=lambda one: -one.score)
