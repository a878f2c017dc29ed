"""How a layer uses the state of the slot before: Huang et al. 2026 (LRT, arXiv 2605.26797)."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.ops import ops
from depthplug.nn.projection import Projection

TOKEN, THOUGHT = range(2)
"""A slot's role, which chooses its γ and G."""
_GATE_INPUTS = 32


class Feedback(nn.Module):
    """One layer's parameters. Both roles share a tensor, so no rank finds a parameter unused.

    Attributes:
        gain: γ, (roles,).
        gates: G, (roles, 2 × key heads, the first features of the self-attention's input).
        pairs: W_k above W_v.
    """

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        width = config.width
        self.gain = nn.Parameter(torch.full((2,), 0.1))
        self.feeds = config.kv_feedback
        if self.feeds:
            inputs = min(_GATE_INPUTS, width)
            self.gates = nn.Parameter(torch.zeros(2, 2 * config.key_heads, inputs))
            self.pairs = nn.Linear(width, 2 * config.key_width, bias=False)
            for half in self.pairs.weight.data.chunk(2):
                nn.init.xavier_uniform_(half, gain=math.sqrt(0.5))
            self.project = Projection(self.pairs)


@dataclass(frozen=True)
class Memory:
    """What the slots of one walk remember.

    Attributes:
        parts: each layer's `Feedback`.
        states: m, (batch, time, width).
        roles: of all slots, or (time,).
    """

    parts: nn.ModuleList
    states: Tensor
    roles: int | Tensor = TOKEN

    def part(self, layer: int) -> Feedback:
        return cast(Feedback, self.parts[layer])

    def inject(self, layer: int, stream: Tensor) -> Tensor:
        """x + γ m, before the layer with this index."""
        return stream + self.states * self.part(layer).gain[self.roles][..., None]

    def feed(self, layer: int, inputs: Tensor, own: Tensor) -> Tensor:
        """The keys and values that the layer's self-attention uses in place of its `own`."""
        if not (part := self.part(layer)).feeds:
            return own
        return ops().feed_back(own, part.project(self.states), inputs, part.gates[self.roles])
