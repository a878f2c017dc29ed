"""Finding the policy that best meets a goal, in two rounds of decoding."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from depthplug.base.errors import DepthplugError
from depthplug.evaluation.decoding import decode_in_turns, warn_of_limits
from depthplug.evaluation.goals import Goal
from depthplug.evaluation.screening import exit_statistics, threshold_ladder
from depthplug.evaluation.significance import Scoring
from depthplug.evaluation.teacher_forcing import translation_batches
from depthplug.search.policy import Policy
from depthplug.text.metrics import References, first_references
from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

_FIRST_ROUND, _SECOND_ROUND = 5, 3  # rungs of each ladder
_ENCODER_TOLERANCE = 0.01  # nats a token


@dataclass(frozen=True)
class Trial:
    """A decoded policy. `figures` has its BLEU and the costs of `Decoding.costs`."""

    policy: Policy
    figures: dict[str, Any]


@dataclass(frozen=True)
class Candidates:
    """What the screening left.

    Attributes:
        singles: all are decoded. The first is full depth.
        ladders: by policy, from cheap to costly. Only some rungs are decoded.
    """

    singles: list[Policy]
    ladders: dict[str, list[Policy]]


def screen(
    translator: Translator,
    sources: list[str],
    references: References,
    names: Collection[str],
    encoder_depth: int | None,
    selector: Policy | None,
) -> Candidates:
    """The fixed cells worth decoding, and a ladder for each of the policies `names`."""
    full, layers = translator.encoder_layers, translator.decoder_layers
    depth = encoder_depth or full
    pairs = zip(sources, first_references(references), strict=True)
    batches = list(translation_batches(translator, pairs))
    if not batches:
        raise DepthplugError("--source and --reference have no pair with text on both sides")
    searched = range(1, full + 1) if encoder_depth is None and "fixed" in names else [depth]
    logger.info("screening on %d pairs", sum(len(one.target) for one in batches))
    statistics = {n: exit_statistics(translator, batches, n) for n in searched}

    cells = {(full, layers)}
    for m in range(1, layers + 1):
        losses = {n: one.losses[:, m - 1].mean() for n, one in statistics.items()}
        good_enough = (n for n in losses if losses[n] <= losses[depth] + _ENCODER_TOLERANCE)
        cells |= {(depth, m), (min(good_enough, default=depth), m)}
    singles = [Policy(encoder_depth=n, decoder_depth=m) for n, m in sorted(cells, reverse=True)]
    if "random" in names:
        singles.append(Policy(exit_policy="random", encoder_depth=depth))

    ladders = {}
    for name, probabilities in statistics[depth].probabilities.items():
        ladders[name] = [
            Policy(
                exit_policy=name,
                exit_thresholds=(*thresholds, *[0.0] * (layers - 1 - len(thresholds))),
                encoder_depth=depth,
                decoder_depth=len(thresholds) + 1,
            )
            for thresholds in threshold_ladder(statistics[depth].losses, probabilities)
        ]
    # The other halting classifiers have no threshold, so only their ceiling can be tuned.
    ceilings = range(2, layers + 1)
    ladders.setdefault(
        "learned",
        [Policy(exit_policy="learned", encoder_depth=depth, decoder_depth=m) for m in ceilings],
    )
    if selector is not None:
        ladders["selector"] = [
            replace(selector, exit_thresholds=(percent / 100,), encoder_depth=depth)
            for percent in range(20, 81, 3)
        ]
    return Candidates(singles, {name: rungs for name, rungs in ladders.items() if name in names})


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


def run_trials(
    translator: Translator,
    candidates: Candidates,
    goal: Goal,
    sources: list[str],
    references: References,
    scoring: Scoring,
    options: dict[str, Any],
) -> tuple[list[Trial], str]:
    """Decode some rungs of each ladder, then more where it crosses the goal.

    Returns:
        The trials, full depth first, and BLEU's signature.
    """
    bleu = scoring.bleu(references)

    def decode(policies: list[Policy], *, warn: bool) -> list[Trial]:
        """The first policy is full depth, which each round times anew."""
        decodings = decode_in_turns(translator, policies, sources, options)
        if warn:
            warn_of_limits(translator, decodings)
        scores = [bleu.corpus_score(one.lines, None).score for one in decodings]
        return [
            Trial(
                policy, {"bleu": score, "bleu_loss": scores[0] - score, **one.costs(decodings[0])}
            )
            for policy, score, one in zip(policies, scores, decodings, strict=True)
        ]

    ladders, singles = candidates.ladders, candidates.singles
    first = [
        (name, rung)
        for name, ladder in ladders.items()
        for rung in _spread(range(len(ladder)), _FIRST_ROUND, ends=True)
    ]
    trials = decode([*singles, *(ladders[name][rung] for name, rung in first)], warn=True)

    met: dict[str, dict[int, bool]] = {name: {} for name in ladders}
    for (name, rung), trial in zip(first, trials[len(singles) :], strict=True):
        met[name][rung] = goal.is_met(trial.figures)
    second = [
        ladder[rung]
        for name, ladder in ladders.items()
        for rung in _spread(
            undecided_rungs(met[name], len(ladder), cheap_is_safe=goal.is_a_cost),
            _SECOND_ROUND,
            ends=False,
        )
    ]
    if second:
        trials += decode([singles[0], *second], warn=False)[1:]
    return trials, str(bleu.get_signature())


def best_trial(trials: Sequence[Trial], goal: Goal, names: Collection[str]) -> Trial | None:
    """The best of the policies `names` that meets the goal. The random one is only for show."""
    wanted = set(names) - {"random"} or names
    good = [one for one in trials if one.policy.exit_policy in wanted and goal.is_met(one.figures)]
    return max(good, key=lambda one: goal.merit(one.figures), default=None)
