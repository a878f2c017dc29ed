"""Latent depth (Li, Stickland, Tang and Kong 2020, arXiv 2009.13102): a gate for each layer."""

import torch
from torch import Tensor, nn


def gumbel_sigmoid(logits: Tensor, noise: Tensor, temperature: float, *, hard: bool) -> Tensor:
    """s = sigmoid((a + g1 − g2) / τ). A `hard` gate is 0 or 1, with the gradient of s."""
    soft = torch.sigmoid((logits + noise) / temperature)
    return soft.gt(0.5).to(soft.dtype) + (soft - soft.detach()) if hard else soft


def select_layers(logits: list[float], depth: int | None = None) -> list[int]:
    """The `depth` likeliest layers, from 0 and in their order. Ties go to the lower layer.

    Without a depth, they are those with a posterior above 0.5, and at least one.
    """
    if depth is None:
        depth = max(sum(one > 0 for one in logits), 1)
    return sorted(sorted(range(len(logits)), key=lambda layer: -logits[layer])[:depth])


class Gates(nn.Module):
    """For each language pair and layer, the logit of the chance that the pair uses the layer.

    The logits are `speed` times the weights, which multiplies their learning rate. The weights
    get the logits' own gradient: a scaled one would rule the norm by which all are clipped.
    """

    def __init__(self, pairs: int, layers: int, speed: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(pairs, layers))
        self.speed = speed

    @property
    def logits(self) -> Tensor:
        """(pairs, layers), in fp32 or wider."""
        weight = self.weight.to(torch.promote_types(self.weight.dtype, torch.float32))
        return weight.detach() * self.speed + (weight - weight.detach())

    def draw(self, temperature: float, *, hard: bool) -> Tensor:
        """(pairs, layers) gates."""
        logits = self.logits
        # The difference of two standard Gumbel variables is logistic.
        noise = torch.rand_like(logits).logit(eps=1e-7)
        return gumbel_sigmoid(logits, noise, temperature, hard=hard)
