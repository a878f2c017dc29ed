"""Multi-head self-attention and cross-attention."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.context import Context
from depthplug.nn.heads import Heads
from depthplug.nn.keys import Keys
from depthplug.nn.ops import ops
from depthplug.nn.projection import Projection
from depthplug.nn.rotary import Rotary


class Attention(nn.Module):
    """The parameters that both kinds of attention share."""

    def __init__(self, config: StackConfig, source_width: int) -> None:
        super().__init__()
        self.heads = Heads(config.heads, config.head_width, group=config.heads // config.key_heads)
        self._dropping = self.heads._replace(dropout=config.attention_dropout)
        # In fairseq's order, so that an optimiser state fits either model.
        self.k_proj = nn.Linear(source_width, config.key_width, config.bias)
        self.v_proj = nn.Linear(source_width, config.key_width, config.bias)
        self.q_proj = nn.Linear(config.width, self.heads.features, config.bias)
        self.out_proj = nn.Linear(self.heads.features, config.width, config.bias)
        self.project_queries = Projection(self.q_proj)
        self.project_pairs = Projection(self.k_proj, self.v_proj)
        self.project_output = Projection(self.out_proj)

        gain = math.sqrt(0.5) if source_width == config.width else 1.0
        for linear in self.k_proj, self.v_proj, self.q_proj:
            nn.init.xavier_uniform_(linear.weight, gain=gain)
        nn.init.xavier_uniform_(self.out_proj.weight)
        if config.bias:
            nn.init.zeros_(self.out_proj.bias)

    def attend(self, queries: Tensor, keys: Keys, slots: Sequence[Tensor] = ()) -> Tensor:
        """The (batch, time, width) output."""
        heads = self._dropping if self.training else self.heads
        return self.project_output(ops().attend(heads, queries, keys, slots))


class SelfAttention(Attention):
    def __init__(self, config: StackConfig) -> None:
        super().__init__(config, config.width)
        self.project_all = Projection(self.q_proj, self.k_proj, self.v_proj)
        self._config, self.rotary = config, None
        if config.rotary_base:
            rates = config.rotary_base, config.rotary_stretch
            self.rotary = Rotary(config.head_width, config.max_positions, *rates)
        if config.qk_norm:
            self.q_gain, self.k_gain = (nn.Parameter(torch.ones(config.head_width)) for _ in "qk")
        self.places_heads = bool(config.rotary_base or config.qk_norm)

    def place(self, context: Context, states: Tensor, queries: bool, keys: bool) -> Tensor:
        """Give any norm and rotation to the `queries` and the `keys` that `states` begin with."""
        config = self._config
        counts = config.heads * queries, config.key_heads * keys
        if config.qk_norm:
            gains = self.q_gain.expand(counts[0], -1), self.k_gain.expand(counts[1], -1)
            states = ops().norm_heads(states, torch.cat(gains), config.rms_epsilon)
        if self.rotary is not None:
            states = ops().rotate(states, self.rotary, sum(counts), context.positions)
        return states

    def forward(self, states: Tensor, context: Context, layer: int) -> Tensor:
        """(batch, time, width) to the same."""
        project = self.project_all if context.rows is None else self.project_queries
        pairs = projected = project(states)
        if context.memory is not None:
            pairs = context.memory.feed(layer, states, projected)
        if pairs is projected:
            pairs = projected = self.place(context, projected, True, context.rows is None)
        else:
            projected = self.place(context, projected, True, False)
            pairs = self.place(context, pairs, False, True)
        return self.attend(projected, context.own_keys(layer, pairs))

    def with_slots(
        self, states: Tensor, slots: Sequence[Tensor], context: Context, layer: int
    ) -> tuple[Tensor, Tensor]:
        """As `forward`, with the `slots` of `Ops.attend`. This attention's own is returned too."""
        projected = self.place(context, self.project_all(states), True, True)
        output = self.attend(projected, context.own_keys(layer, projected), slots)
        return output, ops().columns(projected, self.q_proj.out_features, projected.size(2))


class CrossAttention(Attention):
    def forward(self, states: Tensor, context: Context, layer: int) -> Tensor:
        """(batch, time, width) to the same."""
        keys, queries = context.source_keys(layer, self.project_pairs), self.project_queries(states)
        if context.watch is not None and keys.pairs is not None:
            both = queries, self.heads.ungrouped(keys.pairs)
            own, others = (self.heads.split(one)[:, 0].float() for one in both)
            context.watch((own @ others.mT * self.heads.width**-0.5).softmax(dim=3))
        return self.attend(queries, keys)
