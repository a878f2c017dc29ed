"""Mixture-of-Depths Attention: pre-norm, in which a query also sees its own token's lower layers.

Each self-attention, and each feed-forward network but the last, leaves a *slot*: a key and a value.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from depthplug.nn.attention import SelfAttention
from depthplug.nn.config import StackConfig
from depthplug.nn.ops import ops
from depthplug.nn.projection import Projection
from depthplug.nn.residuals.base import GrowingResidual, Site, Tensors


class _Slot(nn.Linear):
    """From the normed input of a feed-forward network."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config.width, 2 * config.key_width, config.bias)
        if config.init_std:
            nn.init.normal_(self.weight, std=config.init_std)
        self.project = Projection(self)


class MixtureOfDepths(GrowingResidual):
    """The stream is h, and then the (batch, time, 2 × the keys' features) slots."""

    has_final_norm = True
    takes_gates = True

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        ends = range(config.sublayers - 1, self.sublayers - 1, config.sublayers)
        self.parts.extend(
            _Slot(config) if index in ends else nn.Identity() for index in range(self.sublayers)
        )

    def start(self, embedded: Tensor) -> Tensors:
        return (embedded,)

    def read(self, stream: Tensors, site: Site) -> Tensor:
        return site.norm(stream[0])

    def write(self, stream: Tensors, site: Site, output: Tensor) -> Tensors:
        return stream[0] + site.update(output), *stream[1:]

    def read_exit(self, stream: Tensors, depth: int) -> Tensor:
        return stream[0]

    def around(self, stream: Tensors, site: Site, sublayer: Callable[[Tensor], Tensor]) -> Tensors:
        states = self.read(stream, site)
        if isinstance(part := self.parts[site.index], _Slot):
            slot = part.project(states)
            stream = *stream, site.gated(site.place_keys(slot) if site.place_keys else slot)
        return self.write(stream, site, sublayer(states))

    def around_self_attention(
        self, stream: Tensors, site: Site, attention: SelfAttention, *context: Any
    ) -> Tensors:
        output, slot = attention.with_slots(self.read(stream, site), stream[1:], *context)
        return self.write((*stream, site.gated(slot)), site, output)

    def close(self, stream: Tensors, sites: Sequence[Site]) -> Tensors:
        zeros = ops().zeros(stream[0], 2 * self.config.key_width)
        return *stream, *[zeros] * (1 + isinstance(self.parts[sites[-1].index], _Slot))

    def skip(self, stream: Tensors, sites: Sequence[Site]) -> Tensors:
        return self.close(stream, sites)
