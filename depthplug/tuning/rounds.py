"""Finding the set-up that best meets a goal, in a few rounds of decoding."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sacrebleu.metrics.bleu import BLEU

from depthplug.evaluation.decoding import Way, decode_in_turns, time_alone, warn_of_limits
from depthplug.evaluation.selection import pareto_front
from depthplug.search.policy import Policy
from depthplug.translator.api import Translator
from depthplug.tuning.candidates import Candidates
from depthplug.tuning.goals import Goal
from depthplug.tuning.trials import MOST_TIMINGS, Trial, best_trial, undecided

_FIRST_ROUND, _SECOND_ROUND = 5, 3  # rungs of each ladder
_WITH_OTHER_BEAMS = 6  # points of the Pareto front
_PRECISION_TOLERANCE = 0.5  # BLEU


def _spread(places: Sequence[int], count: int, *, ends: bool) -> list[int]:
    """At most `count` of the `places`, evenly, with or without the first and the last."""
    if len(places) <= count:
        return list(places)
    points = (
        np.linspace(0, len(places) - 1, count)
        if ends
        else np.linspace(-1, len(places), count + 2)[1:-1]
    )
    return [places[point] for point in np.unique(points.round().astype(int))]


def undecided_rungs(met: dict[int, bool], rungs: int, *, cheap_is_safe: bool) -> range:
    """The rungs between the best decoded one that meets the goal and its decoded neighbour.

    Args:
        met: for each decoded rung, whether it meets the goal.
        cheap_is_safe: whether the goal is a cost, which the low rungs meet.
    """
    if cheap_is_safe:
        low = max((rung for rung in met if met[rung]), default=-1)
        return range(low + 1, min((rung for rung in met if rung > low), default=rungs))
    high = min((rung for rung in met if met[rung]), default=rungs)
    return range(max((rung for rung in met if rung < high), default=-1) + 1, high)


@dataclass(kw_only=True)
class Tuner:
    """Decodes one text under many policies.

    Attributes:
        names: the exit policies that may be chosen. Others are only shown.
        options: those of every call, which leave open what is searched.
        latency_lines: how many sentences are timed alone.
        trials: the first is the baseline.
    """

    translator: Translator
    goal: Goal
    names: Collection[str]
    sources: list[str]
    bleu: BLEU
    options: dict[str, Any]
    latency_lines: int
    trials: list[Trial] = field(default_factory=list)

    def run(
        self, candidates: Candidates, beams: Sequence[int], precisions: Sequence[str]
    ) -> Trial | None:
        """The first beam and precision are the baseline's. Others are tried where they may win."""
        full = replace(candidates.singles[0], beam=beams[0])
        precision = self._choose_precision([replace(full, precision=one) for one in precisions])
        self._search_depths(candidates, {"beam": beams[0], "precision": precision})
        found = sorted(self._eligible(), key=lambda one: one.figures[self.goal.clock])
        front = pareto_front([(-x.figures[self.goal.clock], x.figures["bleu"]) for x in found])
        places = _spread([x for x in range(len(found)) if front[x]], _WITH_OTHER_BEAMS, ends=True)
        promising = [*(found[place] for place in places), *filter(None, [self._best()])]
        self._decode(replace(one.policy, beam=beam) for one in promising for beam in beams)
        if (best := self._best()) is not None:
            self._decode(replace(best.policy, precision=one) for one in precisions)
        return self._best()

    def _choose_precision(self, policies: list[Policy]) -> str | None:
        """The fastest at full depth, among those that cost little BLEU."""
        trials = self._decode(policies)
        if len(trials) > 1:
            self._time_again(trials)
        harmless = [one for one in trials if one.figures["bleu_loss"] <= _PRECISION_TOLERANCE]
        return min(harmless, key=lambda one: one.figures[self.goal.clock]).policy.precision

    def _search_depths(self, candidates: Candidates, setup: dict[str, Any]) -> None:
        """Some rungs of each ladder, and then more where it crosses the goal."""
        ladders = [[replace(x, **setup) for x in one] for one in candidates.ladders.values()]
        first = [_spread(range(len(one)), _FIRST_ROUND, ends=True) for one in ladders]
        pairs = list(zip(ladders, first, strict=True))
        singles = [replace(one, **setup) for one in candidates.singles]
        self._decode([*singles, *(ladder[rung] for ladder, rungs in pairs for rung in rungs)])
        self._best()
        second = []
        for ladder, rungs in pairs:
            met = {
                rung: self.goal.is_met(self._decode([ladder[rung]])[0].figures) for rung in rungs
            }
            between = undecided_rungs(met, len(ladder), cheap_is_safe=self.goal.is_a_cost)
            second += [ladder[rung] for rung in _spread(between, _SECOND_ROUND, ends=False)]
        self._decode(second)

    def _eligible(self) -> list[Trial]:
        """The random policy is only for show."""
        wanted = set(self.names) - {"random"} or self.names
        return [one for one in self.trials if one.policy.exit_policy in wanted]

    def _best(self) -> Trial | None:
        """So far. It first times all again that may yet take its place."""
        while due := [
            one
            for one in undecided(self._eligible(), self.goal, self.trials[0])
            if len(one.repeats(self.goal)) < MOST_TIMINGS
        ]:
            self._time_again(due)
        return best_trial(self._eligible(), self.goal)

    def _decode(self, policies: Iterable[Policy]) -> list[Trial]:
        """Their trials. Those that are new are decoded now."""
        policies, known = list(policies), [one.policy for one in self.trials]
        new = [x for at, x in enumerate(policies) if x not in known and x not in policies[:at]]
        decodings = decode_in_turns(self.translator, new, self.sources, self.options)
        if not known:
            warn_of_limits(self.translator, decodings)
        for policy, decoding, latencies in zip(new, decodings, self._latencies(new), strict=True):
            score = self.bleu.corpus_score(decoding.lines, None).score
            loss = self.trials[0].figures["bleu"] - score if self.trials else 0.0
            figures = {"bleu": score, "bleu_loss": loss, **decoding.costs(decoding)}
            self.trials.append(
                Trial(policy, figures, [decoding.parts], [latencies] if latencies else [])
            )
        self._update()
        return [next(one for one in self.trials if one.policy == policy) for policy in policies]

    def _latencies(self, policies: Sequence[Policy]) -> list[list[float]]:
        ways = [Way.under(self.translator, self.options, one) for one in policies]
        return time_alone(ways, self.sources, self.latency_lines)

    def _time_again(self, trials: Sequence[Trial]) -> None:
        policies = [one.policy for one in trials]
        found: Sequence[Sequence[float]]
        if self.goal.clock == "seconds":
            decodings = decode_in_turns(self.translator, policies, self.sources, self.options)
            found = [one.parts for one in decodings]
        else:
            found = self._latencies(policies)
        for trial, timing in zip(trials, found, strict=True):
            trial.repeats(self.goal).append(timing)
        self._update()

    def _update(self) -> None:
        for trial in self.trials:
            trial.update(self.goal, self.trials[0])
