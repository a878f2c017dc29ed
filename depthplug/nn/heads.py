"""The arithmetic of multi-head attention, in PyTorch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.nn.keys import Keys

_VECTOR_LANES = 16
_Drop = Callable[[Tensor, float], Tensor]


class Heads(NamedTuple):
    """How many there are, the features of each, and the rate at which their shares drop out.

    A `group` of neighbours shares one key and one value (Ainslie et al. 2023, arXiv 2305.13245).
    """

    number: int
    width: int
    dropout: float = 0.0
    group: int = 1

    @property
    def features(self) -> int:
        return self.number * self.width

    def ungrouped(self, pairs: Tensor) -> Tensor:
        """(batch, time, features) keys and values, with a copy for each head of their group."""
        if self.group == 1:
            return pairs
        by_head = pairs.unflatten(2, (pairs.size(2) // self.width, 1, self.width))
        return by_head.expand(-1, -1, -1, self.group, -1).flatten(2)

    def split(self, projected: Tensor) -> Tensor:
        """(batch, time, parts × heads × width) to (batch, parts, heads, time, width)."""
        return projected.unflatten(2, (-1, self.number, self.width)).movedim(1, 3)


def _cpu_softmax(scores: Tensor) -> Tensor:
    """Over the last axis. A row shorter than a vector register is slow, unless that axis leads."""
    if scores.size(-1) >= _VECTOR_LANES:
        return torch.softmax(scores, dim=-1)
    return torch.softmax(scores.movedim(-1, 0), dim=0).movedim(0, -1).contiguous()


def _scores(queries: Tensor, keys: Tensor, mask: Tensor | None) -> Tensor:
    scores = queries @ keys.transpose(2, 3)
    return scores if mask is None else scores + mask


def attend(heads: Heads, mask: Tensor | None, parts: Sequence[Tensor], drop: _Drop) -> Tensor:
    """`Ops.attend_heads`."""
    queries, keys, values = (one for part in parts for one in part.unbind(1))
    if queries.requires_grad and queries.is_cpu:
        # The fused kernel's backward pass is slow on a CPU, and very slow in bf16.
        shares = _cpu_softmax(_scores(queries * heads.width**-0.5, keys, mask)).to(values.dtype)
        mixed = (drop(shares, heads.dropout) if heads.dropout else shares) @ values
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask, heads.dropout)
    return mixed.transpose(1, 2).flatten(2)


def attend_with_slots(
    heads: Heads, projected: Tensor, seen: Keys, slots: Sequence[Tensor], drop: _Drop
) -> Tensor:
    """`Ops.attend`, where the queries are followed by their own keys and values."""
    parts = heads.split(seen.spread(torch.cat([projected, *slots], dim=2)))
    queries, own, extra = parts.split([1, 2, 2 * len(slots)], dim=1)
    keys, values = (own if seen.pairs is None else heads.split(seen.pairs)).unbind(1)
    slot_keys, slot_values = extra.unflatten(1, (len(slots), 2)).unbind(2)
    queries = queries * heads.width**-0.5
    scores = _scores(queries[:, 0], keys, seen.mask), (queries * slot_keys).sum(dim=4).movedim(1, 3)
    shares = torch.cat(scores, dim=3).softmax(dim=3).to(values.dtype)
    shares = drop(shares, heads.dropout) if heads.dropout else shares
    across, down = shares.split([keys.size(2), len(slots)], dim=3)
    mixed = across @ values + (down.movedim(3, 1)[..., None] * slot_values).sum(dim=1)
    return seen.gather(mixed.transpose(1, 2).flatten(2))
