"""Candidate policies from teacher-forced statistics, at the price of no decoding.

The statistics are those of an aligned pass, without state copying, so they only rank
candidates. Every figure that `tune` reports is from real decoding.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from depthplug.evaluation.teacher_forcing import Forced
from depthplug.nn.halting import GeometricHalting
from depthplug.search.exit_rules import confidence
from depthplug.search.scorers import log_probabilities
from depthplug.translator.api import Translator

Array = NDArray[np.float64]

_PRICES = np.geomspace(0.002, 1.5, 36)  # of a layer, in nats
_QUANTILES = np.linspace(0, 1, 101)
_SWEEPS = 3
_RUNGS = 25
# In nats a token. A layer that few tokens use is still called at most steps of a large batch.
_PRICE_OF_TOP = 0.002


@dataclass(frozen=True)
class ExitStatistics:
    """Of the reference tokens at every exit, each (tokens, exits).

    Attributes:
        losses: the negative log-likelihood.
        probabilities: by policy, what its thresholds are held against.
    """

    losses: Array
    probabilities: dict[str, Array]


@torch.inference_mode()
def exit_statistics(
    translator: Translator, batches: Sequence[Forced], encoder_depth: int
) -> ExitStatistics:
    encoder, decoder = translator.model.encoder, translator.model.decoder
    depths = list(range(1, translator.decoder_layers + 1))
    columns: dict[str, list[list[torch.Tensor]]] = {}

    def record(name: str, depth: int, values: torch.Tensor) -> None:
        columns.setdefault(name, [[] for _ in depths])[depth - 1].append(values.cpu())

    for inputs, target, *_ in batches:
        (source,) = encoder.encode(inputs["src_tokens"], [encoder_depth])
        real = target.ne(decoder.pad)
        exits = decoder.decode(inputs["prev_output_tokens"], source, depths)
        for depth, padded in enumerate(exits, 1):
            states = padded[real]
            scores = log_probabilities(decoder.classify_at(states, depth))
            record("loss", depth, -scores.gather(1, target[real][:, None])[:, 0])
            record("confidence", depth, confidence(scores))
            if isinstance(decoder.halting, GeometricHalting):
                record("learned", depth, decoder.halting.probability(states))
    tables = {
        name: torch.stack([torch.cat(parts) for parts in by_depth], dim=1).double().numpy()
        for name, by_depth in columns.items()
    }
    return ExitStatistics(tables.pop("loss"), tables)


def exits_under(probabilities: Array, thresholds: Sequence[float]) -> NDArray[np.intp]:
    """(tokens,) exits from 0: the first above its threshold, or else the one after the last."""
    leaves = probabilities[:, : len(thresholds)] > np.asarray(thresholds)
    return np.column_stack([leaves, np.ones(len(leaves), dtype=bool)]).argmax(axis=1)


class ThresholdFit:
    """Thresholds that minimise the mean of loss + price × exit, one layer at a time.

    With the others fixed, the best threshold of a layer is exact: the gain of each token from
    leaving there is summed from the surest token downwards.
    """

    def __init__(self, losses: Array, probabilities: Array) -> None:
        self._losses, self._probabilities = losses, probabilities
        self._levels = [
            np.unique([0, *np.quantile(column, _QUANTILES).round(4), 1])
            for column in probabilities.T
        ]
        # A token leaves under the levels before its bin.
        self._bins = list(map(np.searchsorted, self._levels, probabilities.T))

    def thresholds(self, price: float, top: int) -> list[float]:
        """One for each layer below `top`."""
        values = self._losses[:, :top] + price * np.arange(top)
        thresholds = [1.0] * (top - 1)
        for _ in range(_SWEEPS):
            first = exits_under(self._probabilities, thresholds)
            later = values[:, top - 1]
            for layer in reversed(range(top - 1)):
                levels, bins = self._levels[layer], self._bins[layer]
                gains = (later - values[:, layer]) * (first >= layer)
                from_the_surest = np.bincount(bins, gains, len(levels) + 1)[:0:-1].cumsum()
                level = len(levels) - 1 - from_the_surest.argmax()
                thresholds[layer] = float(levels[level])
                later = np.where(bins > level, values[:, layer], later)
        return thresholds


def threshold_ladder(losses: Array, probabilities: Array) -> list[list[float]]:
    """Thresholds from cheap to costly, each the best found for its average exit.

    A list is shorter than the layers if nothing should go above the layer that follows it.
    """
    fit, layers = ThresholdFit(losses, probabilities), losses.shape[1]
    found = []
    for top in range(2, layers + 1):
        for price in _PRICES:
            thresholds = fit.thresholds(price, top)
            exits = exits_under(probabilities, thresholds)
            if exits.min() < exits.max():  # Else it is a fixed depth.
                loss = np.take_along_axis(losses, exits[:, None], axis=1).mean()
                found.append((exits.mean(), loss + _PRICE_OF_TOP * top, thresholds))
    front: list[tuple[float, float, list[float]]] = []
    for candidate in sorted(found):
        if not front or candidate[1] < front[-1][1]:
            front.append(candidate)
    if not front:  # No mix of exits gains anything, so the cheapest is as good as any.
        return [[0.0]] if layers > 1 else []
    averages = np.array([average for average, _, _ in front])
    wanted = np.geomspace(0.02, 0.7, _RUNGS) * (layers - 1)
    return [front[place][2] for place in np.unique(abs(averages - wanted[:, None]).argmin(axis=1))]
