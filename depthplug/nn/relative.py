"""Positions as a learned bias of self-attention: Raffel et al. 2020 (arXiv 1910.10683), 2.1."""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn

from depthplug.nn.config import StackConfig


def bucket(distance: int, count: int, reach: int) -> int:
    """Half of the buckets hold one distance each, and the others widen up to `reach`."""
    exact = count // 2
    if distance < exact:
        return distance
    widened = math.log(distance / exact) / math.log(reach / exact) * (count - exact)
    return min(exact + int(widened + 1e-9), count - 1)


@lru_cache(maxsize=64)
def _buckets(count: int, reach: int, causal: bool, device: torch.device) -> Tensor:
    """For a key's place minus its query's, from -`reach` to `reach`."""
    side = count if causal else count // 2
    offsets = (min(one, 0) if causal else one for one in range(-reach, reach + 1))
    found = [side * (one > 0) + bucket(abs(one), side, reach) for one in offsets]
    with torch.inference_mode(False):  # Training may use it later.
        return torch.tensor(found, device=device)


class RelativeBias(nn.Module):
    """All layers of a stack share it."""

    def __init__(self, config: StackConfig, *, causal: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(config.relative_buckets, config.heads))
        nn.init.normal_(self.weight, std=config.width**-0.5)
        self.reach, self._causal = config.relative_distance, causal

    def forward(self, offsets: Tensor) -> Tensor:
        """(batch, queries, keys), a key's place less its query's, to (batch, heads, the same)."""
        buckets = _buckets(len(self.weight), self.reach, self._causal, self.weight.device)
        chosen = buckets.take(offsets.clamp(-self.reach, self.reach).add_(self.reach))
        bias = self.weight.t().index_select(1, chosen.flatten())
        return bias.view(-1, *chosen.shape).transpose(0, 1)
