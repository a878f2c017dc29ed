"""Multi-head self-attention and cross-attention."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depthplug.nn.cache import LayerCache
from depthplug.nn.config import StackConfig
from depthplug.nn.dropout import Dropout
from depthplug.nn.projection import Projection
from depthplug.nn.rows import Rows

_VECTOR_LANES = 16

Feed = Callable[[Tensor, Tensor], Tensor]
"""From a self-attention's input, and its own keys and values, to those that it uses."""


def _cpu_softmax(scores: Tensor) -> Tensor:
    """Over the last axis. A row shorter than a vector register is slow, unless that axis leads."""
    if scores.size(-1) >= _VECTOR_LANES:
        return torch.softmax(scores, dim=-1)
    return torch.softmax(scores.movedim(-1, 0), dim=0).movedim(0, -1).contiguous()


def _masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    return scores if mask is None else scores + mask


class Attention(nn.Module):
    """The parameters and the arithmetic that both kinds of attention share."""

    def __init__(self, config: StackConfig, key_width: int) -> None:
        super().__init__()
        self.heads = config.heads
        self.head_width, inner = config.head_width, config.heads * config.head_width
        # In fairseq's order, so that an optimiser state fits either model.
        self.k_proj = nn.Linear(key_width, inner)
        self.v_proj = nn.Linear(key_width, inner)
        self.q_proj = nn.Linear(config.width, inner)
        self.out_proj = nn.Linear(inner, config.width)
        self.dropout = Dropout(config.attention_dropout)
        self.project_queries = Projection(self.q_proj)
        self.project_pairs = Projection(self.k_proj, self.v_proj)
        self.project_output = Projection(self.out_proj)
        self.kernel: Callable[..., Tensor | None] | None = None

        gain = math.sqrt(0.5) if key_width == config.width else 1.0
        for linear in self.k_proj, self.v_proj, self.q_proj:
            nn.init.xavier_uniform_(linear.weight, gain=gain)
        nn.init.xavier_uniform_(self.out_proj.weight)
        nn.init.zeros_(self.out_proj.bias)

    def split_heads(self, projected: Tensor) -> Tensor:
        """(batch, time, parts * width) to (batch, parts, heads, time, head width)."""
        return projected.unflatten(2, (-1, self.heads, self.head_width)).movedim(1, 3)

    def mix(self, mask: Tensor | None, *parts: Tensor) -> Tensor:
        """The (batch, query time, width) result of the queries, keys and values.

        Those are the `parts` of `split_heads`, in one tensor or with the queries on their own.
        """
        queries, keys, values = (one for part in parts for one in part.unbind(1))
        mixed = None
        if self.kernel is not None and not queries.requires_grad:
            mixed = self.kernel(queries, keys, values, mask)
        elif queries.requires_grad and queries.device.type == "cpu":
            # The fused kernel's backward pass is slow on a CPU, and very slow in bf16.
            scores = _masked((queries * self.head_width**-0.5) @ keys.transpose(2, 3), mask)
            mixed = self.dropout(_cpu_softmax(scores).to(values.dtype)) @ values
        if mixed is None:
            rate = self.dropout.rate if self.training else 0.0
            mixed = F.scaled_dot_product_attention(queries, keys, values, mask, rate)
        return mixed.transpose(1, 2).flatten(2)

    def attend(
        self, states: Tensor, pairs: Tensor, mask: Tensor | None, rows: Rows | None
    ) -> Tensor:
        """The output for (batch, time, width) states, or for `rows`.

        Args:
            pairs: (batch, 2, heads, key time, head width), the keys and values.
        """
        queries = self.project_queries(states)
        if rows is not None:
            queries, pairs, mask = rows.spread(queries), rows.select(pairs), rows.hiding(mask)
        mixed = self.mix(mask, self.split_heads(queries), pairs)
        return self.project_output(mixed if rows is None else rows.gather(mixed))


class SelfAttention(Attention):
    def __init__(self, config: StackConfig) -> None:
        super().__init__(config, config.width)
        self.project_all = Projection(self.q_proj, self.k_proj, self.v_proj)

    def forward(
        self,
        states: Tensor,
        mask: Tensor | None,
        cache: LayerCache | None = None,
        rows: Rows | None = None,
        feed: Feed | None = None,
    ) -> Tensor:
        """(batch, time, width) to the same. With a cache, its earlier slots are keys too.

        With `rows`, the cache must already `remember` this step.
        """
        if rows is not None:
            assert cache is not None
            return self.attend(states, cache.filled(), mask, rows)
        parts = self.split_heads(self.project_all(states))
        if feed is None and cache is None:
            return self.project_output(self.mix(mask, parts))
        pairs = parts.narrow(1, 1, 2)
        pairs = pairs if feed is None else feed(states, pairs)
        pairs = pairs if cache is None else cache.append(pairs)
        return self.project_output(self.mix(mask, parts.narrow(1, 0, 1), pairs))

    def with_slots(
        self,
        states: Tensor,
        slots: Sequence[Tensor],
        mask: Tensor | None,
        cache: LayerCache | None = None,
        rows: Rows | None = None,
    ) -> tuple[Tensor, Tensor]:
        """As `forward`, where one softmax also covers each position's own `slots`.

        A slot is a key and a value, (batch, time, 2 × width). This attention's is returned too.
        """
        projected = self.project_all(states)
        own = projected[:, :, states.size(2) :]
        joined = torch.cat([projected, *slots], dim=2)
        parts = self.split_heads(joined if rows is None else rows.spread(joined))
        queries, pairs, extra = parts.split([1, 2, 2 * len(slots)], dim=1)
        if rows is not None:
            assert cache is not None
            pairs, mask = rows.select(cache.filled()), rows.hiding(mask)
        elif cache is not None:
            pairs = cache.append(pairs)
        mixed = self.mix_with_slots(queries, pairs, extra.unflatten(1, (len(slots), 2)), mask)
        return self.project_output(mixed if rows is None else rows.gather(mixed)), own

    def mix_with_slots(
        self, queries: Tensor, pairs: Tensor, slots: Tensor, mask: Tensor | None
    ) -> Tensor:
        """As `mix`. Each ends in (heads, time, head width).

        They start with (batch, 1), (batch, 2) and (batch, slots, 2).
        """
        queries, (keys, values) = queries * self.head_width**-0.5, pairs.unbind(1)
        slot_keys, slot_values = slots.unbind(2)
        across = _masked(queries[:, 0] @ keys.transpose(2, 3), mask)
        down = (queries * slot_keys).sum(dim=4).movedim(1, 3)
        shares = self.dropout(torch.cat([across, down], dim=3).softmax(dim=3).to(values.dtype))
        across, down = shares.split([keys.size(2), slots.size(1)], dim=3)
        mixed = across @ values + (down.movedim(3, 1)[..., None] * slot_values).sum(dim=1)
        return mixed.transpose(1, 2).flatten(2)

    def remember(self, states: Tensor, cache: LayerCache) -> None:
        """Only store the keys and values of (sentences, slots, width) states."""
        cache.append(self.split_heads(self.project_pairs(states)))


class CrossAttention(Attention):
    def forward(
        self,
        states: Tensor,
        source: Tensor,
        mask: Tensor | None,
        cache: LayerCache | None = None,
        rows: Rows | None = None,
    ) -> Tensor:
        """(batch, time, width) to the same. `source` is (batch, source time, source width)."""
        return self.attend(states, self.source_pairs(source, cache), mask, rows)

    def shares(self, states: Tensor, source: Tensor) -> Tensor:
        """(batch, heads, time, source time) in fp32, for a source without padding."""
        queries = self.split_heads(self.project_queries(states))[:, 0].float()
        keys = self.source_pairs(source, None)[:, 0].float()
        return (queries @ keys.transpose(2, 3) * self.head_width**-0.5).softmax(dim=3)

    def source_pairs(self, source: Tensor, cache: LayerCache | None) -> Tensor:
        """The source's keys and values, which a cache keeps from their first use."""
        if cache is not None and cache.source is not None:
            return cache.source
        pairs = self.split_heads(self.project_pairs(source))
        if cache is not None:
            pairs = cache.source = pairs.contiguous()
        return pairs
