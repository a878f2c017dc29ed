"""The probes of Wang et al. 2026 (DepthBench, arXiv 2609.32534): does each layer earn its keep?

z[0] is the embedding, and z[l] the state after l layers. With gates, the selected layers count.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import combinations
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.evaluation.teacher_forcing import Forced
from depthplug.nn.model import Model
from depthplug.nn.residuals import Stream
from depthplug.probes.stack_run import StackRun

CAUSAL_LIMIT, PERMUTATION_LIMIT = 0.45, 0.15
_TOP = 5

Sums = Iterator[tuple[str, Tensor]]


def angular_distances(states: Tensor) -> Tensor:
    """(tokens, n, features) to (tokens, n, n), arccos(cos) / π."""
    unit = F.normalize(states.double(), dim=2)
    return (unit @ unit.mT).clamp(-1, 1).acos() / math.pi


def late_scores(scores: list[list[float | None]]) -> list[float]:
    """Those of the pairs of layers above L / 4."""
    return [scores[i][j] or 0 for i, j in combinations(range(len(scores) // 4, len(scores)), 2)]


def late_share(scores: list[list[float | None]], limit: float) -> float | None:
    """The share of them that exceed `limit`."""
    late = late_scores(scores)
    return sum(one > limit for one in late) / len(late) if late else None


class LayerProbes:
    """Running sums for one stack. Memory is that of one batch."""

    def __init__(self, model: Model, stack: str, wanted: Collection[str]) -> None:
        self._model, self._stack, self._wanted = model, stack, wanted
        self._sums: dict[str, Tensor | float] = defaultdict(float)
        self._swapped = cache(model.stacks[stack].residual.swapped)

    @torch.no_grad()
    def add(self, batch: Forced) -> None:
        run = StackRun(self._model, self._stack, batch)
        streams = [run.start, *run.above(run.start, 0)]
        states = torch.stack([run.state(one, depth) for depth, one in enumerate(streams)], dim=1)
        probes: dict[tuple[str, ...], Callable[[], Sums]] = {
            ("angles", "norms"): lambda: self._geometry(states),
            ("causal", "pruning"): lambda: self._skips(run, streams, states),
            ("permutation",): lambda: self._swaps(run, streams),
            ("lens",): lambda: self._lens(run, streams),
            ("routes",): lambda: self._routes(run),
        }
        self._sums["positions"] += len(states)
        self._sums["tokens"] += len(run.targets)
        self._sums["loss"] += run.loss(streams[-1]).double().cpu()
        for names, probe in probes.items():
            for name, total in probe() if set(names) & set(self._wanted) else ():
                self._sums[name] += total.double().cpu()

    def _geometry(self, states: Tensor) -> Sums:
        yield "angles", angular_distances(states).sum(dim=0)
        yield "norms", states.norm(dim=2).sum(dim=0)

    def _skips(self, run: StackRun, streams: list[Stream], states: Tensor) -> Sums:
        """The causal score is ‖v − u‖ / ‖u‖: u = z[j] − z[j−1], and v is u without layer i."""
        updates, causal, losses = states.diff(dim=1), states.new_zeros(run.depth, run.depth), []
        for i in range(run.depth):
            skipped = run.skip(streams[i], i)
            later = [skipped, *run.above(skipped, i + 1)]
            others = [run.state(one, depth) for depth, one in enumerate(later, i + 1)]
            usual = updates[:, i + 1 :]
            change = (torch.stack(others, dim=1).diff(dim=1) - usual).norm(dim=2)
            causal[i, i + 1 :] = (change / usual.norm(dim=2).clamp(min=1e-8)).sum(dim=0)
            losses.append(run.loss(later[-1]))
        yield "causal", causal
        yield "pruning", torch.stack(losses)

    def _swaps(self, run: StackRun, streams: list[Stream]) -> Sums:
        losses = run.targets.new_zeros((run.depth, run.depth), dtype=torch.float64)
        for i, j in combinations(range(run.depth), 2):
            other = run.with_swap(i, j, self._swapped)
            # A lower layer's closing mix has not moved, so the stream below i is the same.
            losses[i, j] = other.loss(other.above(streams[i], i)[-1])
        yield "permutation", losses

    def _lens(self, run: StackRun, streams: list[Stream]) -> Sums:
        """For each exit its loss, KL(final ‖ exit), and how many of the final top 5 it has."""
        exits = [run.predicting(one, depth) for depth, one in enumerate(streams[1:], 1)]
        sums = run.targets.new_zeros((3, run.depth), dtype=torch.float64)
        for part in run.chunks():
            for place in reversed(range(run.depth)):
                scores = run.log_probabilities(exits[place][part], place + 1)
                best = scores.topk(min(_TOP, scores.size(1))).indices
                if place == run.depth - 1:
                    final, chances, final_best = scores, scores.exp(), best
                sums[0, place] += F.nll_loss(scores, run.targets[part], reduction="sum")
                sums[1, place] += (chances * (final - scores)).sum()
                sums[2, place] += best[:, None].eq(final_best[:, :, None]).sum() / best.size(1)
        yield "lens", sums

    def _routes(self, run: StackRun) -> Sums:
        if (routing := run.routing()) is not None:
            yield "routes", routing.weights
            if routing.ranks is not None:
                yield "ranks", routing.ranks

    def result(self) -> dict[str, Any]:
        """As `probe.json` holds it. Losses are in nats for each token."""
        sums = cast(dict[str, Tensor], self._sums)
        by_position = {name: one / sums["positions"] for name, one in sums.items()}
        by_token = {name: one / sums["tokens"] for name, one in sums.items()}
        loss, wanted = by_token["loss"], set(self._wanted) & sums.keys()
        stack = self._model.stacks[self._stack]
        found: dict[str, Any] = {
            "residual": stack.config.residual,
            "layers": [layer.index + 1 for layer in stack.route],
            "loss": loss.item(),
        }
        plain = {"angles": "angular_distance", "norms": "stream_norm", "routes": "depth_weights"}
        found.update(
            {key: by_position[one].tolist() for one, key in plain.items() if one in wanted}
        )
        if "ranks" in sums:
            found["effective_rank"] = by_position["ranks"].tolist()
        if "causal" in wanted:
            scores = found["causal_score"] = _pairs(by_position["causal"])
            found["causal_share"] = late_share(scores, CAUSAL_LIMIT)
        if "permutation" in wanted:
            scores = found["permutation_score"] = _pairs((by_token["permutation"] / loss - 1).abs())
            found["permutation_share"] = late_share(scores, PERMUTATION_LIMIT)
        if "pruning" in wanted:
            found["pruning_loss"] = (by_token["pruning"] - loss).tolist()
        if "lens" in wanted:
            found["lens"] = dict(
                zip(("loss", "kl", "top5"), by_token["lens"].tolist(), strict=True)
            )
        return found


def _pairs(scores: Tensor) -> list[list[float | None]]:
    """Only i < j has a score."""
    rows = enumerate(scores.tolist())
    return [[one if i < j else None for j, one in enumerate(row)] for i, row in rows]
