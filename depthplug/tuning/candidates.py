"""The depths and thresholds that are worth decoding."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace

from depthplug.base.errors import DepthplugError
from depthplug.evaluation.teacher_forcing import translation_batches
from depthplug.nn.combinations import THRESHOLD_POLICIES
from depthplug.search.policy import Policy
from depthplug.text.metrics import References, first_references
from depthplug.translator.api import Translator
from depthplug.tuning.screening import exit_statistics, threshold_ladder

logger = logging.getLogger(__name__)

_ENCODER_TOLERANCE = 0.01  # nats a token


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
    searched = (
        translator.model.encoder.depths if encoder_depth is None and "fixed" in names else [depth]
    )
    logger.info("screening on %d pairs", sum(len(one.target) for one in batches))
    statistics = {n: exit_statistics(translator, batches, n) for n in searched}

    cells = {(full, layers)}
    for m in translator.model.decoder.depths:
        losses = {n: one.losses[:, m - 1].mean() for n, one in statistics.items()}
        losses = {n: one for n, one in losses.items() if translator.model.offers(n, m)}
        if depth not in losses:
            continue
        good_enough = (n for n in losses if losses[n] <= losses[depth] + _ENCODER_TOLERANCE)
        cells |= {(depth, m), (min(good_enough, default=depth), m)}
    singles = [Policy(encoder_depth=n, decoder_depth=m) for n, m in sorted(cells, reverse=True)]
    if "random" in names:
        singles.append(Policy(exit_policy="random", encoder_depth=depth))

    ladders, below_top = {}, translator.model.decoder.config.layers - 1
    for name, probabilities in statistics[depth].probabilities.items():
        ladders[name] = [
            Policy(
                exit_policy=name,
                exit_thresholds=(*thresholds, *[0.0] * (below_top - len(thresholds))),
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
    for name in {*THRESHOLD_POLICIES} - {"confidence", "learned", "selector"}:  # the user's own
        ladders[name] = [
            Policy(exit_policy=name, exit_thresholds=(percent / 100,), encoder_depth=depth)
            for percent in range(5, 96, 5)
        ]
    return Candidates(singles, {name: rungs for name, rungs in ladders.items() if name in names})
