"""Systematic samples of depths, in proportion to their weights (Madow 1949).

All tensors are on the CPU, so that no depth is waited for.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def chances_of(weights: Sequence[float], count: int) -> list[float]:
    """For each depth, its chance to be among `count` different ones. None is above 1.

    They add up to `count`, or to the number of depths that have any weight.
    """
    chances = [0.0] * len(weights)
    left = sorted((one for one, weight in enumerate(weights) if weight), key=weights.__getitem__)
    while left and count * weights[left[-1]] >= sum(weights[one] for one in left):
        chances[left.pop()], count = 1.0, count - 1
    for place in left:
        chances[place] = count * weights[place] / sum(weights[one] for one in left)
    return chances


def even_points(sentences: int) -> Tensor:
    """(sentences,) from 0 to 1: uniform for each sentence, and evenly spaced within the batch."""
    offset = torch.rand((), dtype=torch.float64, device="cpu")
    return (torch.randperm(sentences, device="cpu") + offset) / sentences


def depths_at(chances: Sequence[float], points: Tensor) -> Tensor:
    """For each of the (sentences,) `points`, its (count, sentences) ascending depths.

    The chances are laid end to end, and are hit at the point and at every whole step after it.
    """
    ends = points.new_tensor(chances).cumsum(dim=0)
    steps = torch.arange(round(sum(chances)), device="cpu")[:, None]
    last = max(place for place, chance in enumerate(chances) if chance)
    return torch.searchsorted(ends, points + steps, right=True).clamp(max=last) + 1
