"""The terms of latent depth (Li, Stickland, Tang and Kong 2020, arXiv 2009.13102)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


def bernoulli_kl(logits: Tensor, log_on: Tensor | float, log_off: Tensor | float) -> Tensor:
    """KL[p] = mean over l of q ln(q / r) + (1 − q) ln((1 − q) / (1 − r)).

    Args:
        logits: (pairs, layers), of the posteriors q.
        log_on, log_off: ln r and ln(1 − r), for all layers or (layers,).

    Returns:
        (pairs,).
    """
    on, off = F.logsigmoid(logits), F.logsigmoid(-logits)
    return (on.exp() * (on - log_on) + off.exp() * (off - log_off)).mean(dim=1)


def prior_kl(logits: Tensor, prior: float | None) -> Tensor:
    """`bernoulli_kl` from a constant r, or with None from the pairs' mean posterior."""
    if prior is not None:
        return bernoulli_kl(logits, math.log(prior), math.log1p(-prior))
    log_on, log_off = (
        F.logsigmoid(one.detach()).logsumexp(dim=0) - math.log(len(logits))
        for one in (logits, -logits)
    )
    return bernoulli_kl(logits, log_on, log_off)


def expected_depth(logits: Tensor) -> Tensor:
    """Σ u[l], where the utilisation u is the mean over pairs of the (pairs, layers) posteriors."""
    return torch.sigmoid(logits).mean(dim=0).sum()


def selected_depth(logits: Tensor) -> Tensor:
    """The mean over pairs of the number of layers that decoding runs."""
    return logits.gt(0).sum(dim=1).clamp(min=1).to(logits.dtype).mean()


class GateTerms(NamedTuple):
    """The KL term and the distance D from the target depth, for a token."""

    kl: Tensor
    distance: Tensor


def gate_terms(
    logits: Tensor, tokens: Tensor, prior: float | None, target: float | None
) -> GateTerms:
    """Of one stack's (pairs, layers) logits, in a batch with (pairs,) `tokens`."""
    kl = (prior_kl(logits, prior) * tokens).sum() / tokens.sum().clamp(min=1)
    return GateTerms(
        kl, kl.new_zeros(()) if target is None else (expected_depth(logits) - target).abs()
    )


@dataclass(frozen=True)
class Schedule:
    """Soft gates for S updates. Then β rises over A updates, and λ over the next A."""

    soft_updates: int
    anneal_updates: int
    kl_weight: float
    depth_weight: float

    def is_hard(self, update: int) -> bool:
        return update > self.soft_updates

    def weights(self, update: int) -> tuple[float, float]:
        """β(t) and λ(t)."""
        length, since = self.anneal_updates, update - self.soft_updates

        def share(updates: int) -> float:
            return min(max(updates / max(length, 1), 0.0), 1.0)

        return self.kl_weight * share(since), self.depth_weight * share(since - length)
