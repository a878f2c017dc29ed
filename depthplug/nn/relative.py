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
    found = [side * (one > 0) + bucket(abs(one), side, reach) for one in range(-reach, reach + 1)]
    with torch.inference_mode(False):  # Training may use it later.
        return torch.tensor(found, device=device)


@lru_cache(maxsize=1024)
def _history(count: int, reach: int, slots: int, device: torch.device) -> Tensor:
    """Those of a lone hypothesis' newest token, which a search needs at every step."""
    with torch.inference_mode(False):
        offsets = torch.arange(1 - slots, 1, device=device).clamp_(min=-reach)
        return _buckets(count, reach, True, device).take(offsets + reach)


class RelativeBias(nn.Module):
    """All layers of a stack share it. It turns their mask into one for each head."""

    def __init__(self, config: StackConfig, *, causal: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(config.relative_buckets, config.heads))
        nn.init.normal_(self.weight, std=config.width**-0.5)
        self._reach, self._causal = config.relative_distance, causal

    def forward(self, mask: Tensor | None, slots: int) -> Tensor:
        """A (batch, 1, queries or 1, `slots`) mask to (batch or 1, heads, queries, `slots`)."""
        reach, device = self._reach, self.weight.device
        if self._causal and mask is None:
            chosen = _history(len(self.weight), reach, slots, device)
            return self.weight.t().index_select(1, chosen).view(1, -1, 1, slots)
        if mask is None or not self._causal:
            places = torch.arange(slots, device=device)
            offsets = (places - places[:, None])[None]
        else:  # Wherever the cache has put them, the slots that a query sees are its history.
            ranks = mask[:, 0].eq(0).cumsum(dim=2)
            offsets = ranks - ranks[:, :, -1:]
        buckets = _buckets(len(self.weight), reach, self._causal, device)
        chosen = buckets.take(offsets.clamp_(-reach, reach).add_(reach))
        bias = self.weight.t().index_select(1, chosen.flatten()).view(-1, *chosen.shape)
        return bias.transpose(0, 1) if mask is None else bias.transpose(0, 1) + mask
