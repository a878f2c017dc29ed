"""Decoded policies, whose timings are repeated until they tell the candidates apart."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from depthplug.evaluation.decoding import LATENCIES
from depthplug.search.policy import Policy
from depthplug.tuning.goals import Goal

MOST_TIMINGS = 7


@dataclass(eq=False)
class Trial:
    """`figures` has its BLEU and the costs of `Decoding.costs`.

    Attributes:
        parts, latencies: those of a `Decoding`, for each time that they were taken.
        doubt: by how much the figure of the goal's clock may be off.
    """

    policy: Policy
    figures: dict[str, Any]
    parts: list[Sequence[float]] = field(default_factory=list)
    latencies: list[Sequence[float]] = field(default_factory=list)
    doubt: float = 0.0

    def repeats(self, goal: Goal) -> list[Sequence[float]]:
        return self.parts if goal.clock == "seconds" else self.latencies

    def update(self, goal: Goal, baseline: "Trial") -> None:
        """Work the figures of time out anew. The `baseline` must be up to date, or be this."""
        figures, tokens = self.figures, self.figures["tokens_per_second"] * self.figures["seconds"]
        clocks = {"seconds": estimate(self.parts, math.fsum)}
        for name, statistic in LATENCIES.items() if self.latencies else ():
            clocks[name] = estimate(self.latencies, statistic)
        figures.update({name: value for name, (value, _) in clocks.items()})
        figures["tokens_per_second"] = tokens / figures["seconds"]
        figures["speedup"] = baseline.figures["seconds"] / figures["seconds"]
        figures["timings"], self.doubt = len(self.repeats(goal)), clocks[goal.clock][1]


def estimate(
    repeats: Sequence[Sequence[float]], statistic: Callable[[Any], float]
) -> tuple[float, float]:
    """A `statistic` of some pieces of work that were each timed repeatedly, and its doubt.

    A piece counts with its median, or the lower of two, since noise only ever adds time. The doubt
    is the span between the timings next to those. A single one says nothing of its noise.
    """
    ordered, middle = np.sort(repeats, axis=0), (len(repeats) - 1) // 2
    if len(repeats) == 1:
        return statistic(ordered[0]), math.inf
    span = statistic(ordered[middle + 1]) - statistic(ordered[max(middle - 1, 0)])
    return statistic(ordered[middle]), span


def as_fast_as_any(trials: Sequence[Trial], clock: str) -> list[Trial]:
    """The fastest, and those that the timings do not tell from it."""
    if not trials:
        return []
    leader = min(trials, key=lambda one: one.figures[clock])
    slowest = leader.figures[clock] + leader.doubt
    return [one for one in trials if one.figures[clock] - one.doubt <= slowest]


def undecided(trials: Sequence[Trial], goal: Goal, baseline: Trial) -> list[Trial]:
    """Those that another timing could make the best, or keep from being it."""
    if not goal.is_timed or (goal.bound == 0 and goal.name == "min_speedup"):
        return []
    if not goal.is_a_cost:
        rivals = as_fast_as_any([one for one in trials if goal.is_met(one.figures)], goal.clock)
        return rivals if len(rivals) > 1 else []
    limit, slack, beside = goal.bound, 0.0, []
    if goal.name == "min_speedup":
        limit, slack = baseline.figures["seconds"] / goal.bound, baseline.doubt / goal.bound
        beside = [baseline]
    margins = {one: (limit - one.figures[goal.clock], one.doubt + slack) for one in trials}
    sure = (one for one, (margin, doubt) in margins.items() if margin >= doubt)
    floor = max((one.figures["bleu"] for one in sure), default=-math.inf)
    close = [
        one
        for one, (margin, doubt) in margins.items()
        if abs(margin) < doubt and one.figures["bleu"] > floor and one not in beside
    ]
    return [*beside, *close] if close else []


def best_trial(trials: Sequence[Trial], goal: Goal) -> Trial | None:
    """Of those that meet the goal. Where the timings cannot decide, BLEU does."""
    good = [one for one in trials if goal.is_met(one.figures)]
    good = good if goal.is_a_cost else as_fast_as_any(good, goal.clock)
    return max(good, key=lambda one: (one.figures["bleu"], -one.figures[goal.clock]), default=None)
