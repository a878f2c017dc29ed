"""Multi-head self-attention and cross-attention."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.context import Context
from depthplug.nn.heads import Heads
from depthplug.nn.keys import Keys
from depthplug.nn.ops import ops
from depthplug.nn.projection import Projection


class Attention(nn.Module):
    """The parameters that both kinds of attention share."""

    def __init__(self, config: StackConfig, key_width: int) -> None:
        super().__init__()
        self.heads = Heads(config.heads, config.head_width)
        self._dropping = self.heads._replace(dropout=config.attention_dropout)
        inner = config.heads * config.head_width
        # In fairseq's order, so that an optimiser state fits either model.
        self.k_proj = nn.Linear(key_width, inner)
        self.v_proj = nn.Linear(key_width, inner)
        self.q_proj = nn.Linear(config.width, inner)
        self.out_proj = nn.Linear(inner, config.width)
        self.project_queries = Projection(self.q_proj)
        self.project_pairs = Projection(self.k_proj, self.v_proj)
        self.project_output = Projection(self.out_proj)

        gain = math.sqrt(0.5) if key_width == config.width else 1.0
        for linear in self.k_proj, self.v_proj, self.q_proj:
            nn.init.xavier_uniform_(linear.weight, gain=gain)
        nn.init.xavier_uniform_(self.out_proj.weight)
        nn.init.zeros_(self.out_proj.bias)

    def attend(self, queries: Tensor, keys: Keys, slots: Sequence[Tensor] = ()) -> Tensor:
        """The (batch, time, width) output."""
        heads = self._dropping if self.training else self.heads
        return self.project_output(ops().attend(heads, queries, keys, slots))


class SelfAttention(Attention):
    def __init__(self, config: StackConfig) -> None:
        super().__init__(config, config.width)
        self.project_all = Projection(self.q_proj, self.k_proj, self.v_proj)

    def forward(self, states: Tensor, context: Context, layer: int) -> Tensor:
        """(batch, time, width) to the same."""
        project = self.project_all if context.rows is None else self.project_queries
        pairs = projected = project(states)
        if context.memory is not None:
            pairs = context.memory.feed(layer, states, projected)
        return self.attend(projected, context.own_keys(layer, pairs))

    def with_slots(
        self, states: Tensor, slots: Sequence[Tensor], context: Context, layer: int
    ) -> tuple[Tensor, Tensor]:
        """As `forward`, with the `slots` of `Ops.attend`. This attention's own is returned too."""
        projected = self.project_all(states)
        output = self.attend(projected, context.own_keys(layer, projected), slots)
        return output, ops().columns(projected, self.q_proj.out_features, projected.size(2))


class CrossAttention(Attention):
    def forward(self, states: Tensor, context: Context, layer: int) -> Tensor:
        """(batch, time, width) to the same."""
        keys, queries = context.source_keys(layer, self.project_pairs), self.project_queries(states)
        if context.watch is not None and keys.pairs is not None:
            own, others = (self.heads.split(one)[:, 0].float() for one in (queries, keys.pairs))
            context.watch((own @ others.mT * self.heads.width**-0.5).softmax(dim=3))
        return self.attend(queries, keys)
