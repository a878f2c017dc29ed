"""The interface between layers and the way in which their sublayers are joined."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

from torch import Tensor, nn

from depthplug.base.errors import DepthplugError
from depthplug.nn.attention import SelfAttention
from depthplug.nn.config import StackConfig
from depthplug.nn.dropout import Dropout
from depthplug.nn.ops import ops

Stream: TypeAlias = Any
"""What a design carries from sublayer to sublayer. Only the design looks inside."""
Tensors: TypeAlias = tuple[Tensor, ...]

StreamT = TypeVar("StreamT")


@dataclass(frozen=True)
class Site:
    """One sublayer, as a design sees it. The layer owns the norm, under fairseq's name."""

    layer: int  # from 0
    index: int  # among all sublayers of the stack, from 0
    norm: nn.Module
    dropout: Dropout
    gate: Tensor | None = None  # (batch, 1, 1), while latent layers train
    place_keys: Callable[[Tensor], Tensor] | None = None  # of an FFN: as self-attention does

    def gated(self, written: Tensor) -> Tensor:
        return written if self.gate is None else written * self.gate

    def update(self, output: Tensor) -> Tensor:
        """What the sublayer writes: `output` after dropout and the gate."""
        return self.gated(self.dropout(output))


class Routing(NamedTuple):
    """How a design has joined the sublayers, summed over some tokens.

    Attributes:
        weights: (sublayers + 1, sublayers + 1). Row s is the input of sublayer s, from 0, and the
            last row the top exit. Column 0 is the embedding, and column i + 1 sublayer i's output.
        ranks: (sublayers,), the effective rank of all stream maps so far, if there are any.
    """

    weights: Tensor
    ranks: Tensor | None = None


class Residual(nn.Module, ABC, Generic[StreamT]):
    """One stack's residual design. Every tensor here is (batch, time, features).

    Attributes:
        parts: none, or a module for each sublayer, with the design's own parameters.
        inner_gain: multiplies the initial weights of the values and of the FFN's first matrix.
        output_gain: the same for each sublayer's last matrix.
    """

    has_final_norm: ClassVar[bool]
    """Whether the stack applies its last LayerNorm to every exit."""

    takes_gates: ClassVar[bool] = False
    """Whether `close` gives what a gate of 0 does."""

    is_stock: ClassVar[bool] = False
    """Whether stock fairseq has it, so that it can be exported."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.config = config
        self.sublayers = config.layers * config.sublayers
        self.parts: Any = nn.ModuleList()
        self.inner_gain = self.output_gain = 1.0

    @abstractmethod
    def start(self, embedded: Tensor) -> StreamT:
        """The stream below the first layer."""

    @abstractmethod
    def read(self, stream: StreamT, site: Site) -> Tensor:
        """A sublayer's input."""

    @abstractmethod
    def write(self, stream: StreamT, site: Site, output: Tensor) -> StreamT:
        """The stream after a sublayer gave `output`."""

    @abstractmethod
    def read_exit(self, stream: StreamT, depth: int) -> Tensor:
        """The state after `depth` layers, before the final norm."""

    @abstractmethod
    def select(self, stream: StreamT, rows: Tensor) -> StreamT:
        """The stream of some batch rows."""

    def combine(self, function: Callable[..., Tensor], *streams: StreamT) -> StreamT:
        """The stream whose every tensor is `function` of the matching ones of `streams`.

        A design needs this for tokens to leave at different depths.
        """
        raise DepthplugError(
            f"--residual {self.config.residual} cannot be combined with an exit for each token"
        )

    def around(self, stream: StreamT, site: Site, sublayer: Callable[[Tensor], Tensor]) -> StreamT:
        """Read, run and write. A design may share work between the first and the last."""
        return self.write(stream, site, sublayer(self.read(stream, site)))

    def around_self_attention(
        self, stream: StreamT, site: Site, attention: SelfAttention, *context: Any
    ) -> StreamT:
        """As `around`. The `context` is the rest of the attention's arguments."""
        return self.around(stream, site, lambda states: attention(states, *context))

    def undecayed(self) -> list[Tensor]:
        """Its parameters that weight decay must leave alone."""
        return []

    def close(self, stream: StreamT, sites: Sequence[Site]) -> StreamT:
        """The stream after a layer that writes zeros, without running it."""
        return stream

    # The rest serves the probes.

    def skip(self, stream: StreamT, sites: Sequence[Site]) -> StreamT:
        """The stream after a layer that is taken out."""
        return stream

    def state(self, stream: StreamT, depth: int) -> Tensor:
        """z[depth], which probes compare between layers."""
        return self.read_exit(stream, depth)

    def routing(self, streams: Sequence[StreamT], real: Tensor) -> Routing | None:
        """Of the (batch, time) `real` tokens, from the streams before and after each sublayer."""
        return None

    def swapped(self, first: int, second: int) -> "Residual[StreamT]":
        """A view in which two layers, from 0, have exchanged the parts that both have."""
        if not self.parts:
            return self
        parts, count = list(self.parts), self.config.sublayers
        for place in range(count):
            one, other = first * count + place, second * count + place
            if type(parts[one]) is type(parts[other]):
                parts[one], parts[other] = parts[other], parts[one]
        view = copy.copy(self)
        view._modules = {**self._modules, "parts": nn.ModuleList(parts)}
        return view


class VectorResidual(Residual[Tensor]):
    """A design whose stream is one vector per token."""

    def start(self, embedded: Tensor) -> Tensor:
        return embedded

    def read_exit(self, stream: Tensor, depth: int) -> Tensor:
        return stream

    def select(self, stream: Tensor, rows: Tensor) -> Tensor:
        return stream.index_select(0, rows)

    def combine(self, function: Callable[..., Tensor], *streams: Tensor) -> Tensor:
        return function(*streams)


class GrowingResidual(Residual[Tensors]):
    """A design whose stream gains tensors with depth. A token that has left has zeros in those."""

    def select(self, stream: Tensors, rows: Tensor) -> Tensors:
        return tuple(one.index_select(0, rows) for one in stream)

    def combine(self, function: Callable[..., Tensor], *streams: Tensors) -> Tensors:
        def filled(found: tuple[Tensor | None, ...]) -> list[Tensor]:
            like = next(one for one in found if one is not None)
            return [
                ops().zeros(stream[0], like.size(2)).to(like.dtype) if one is None else one
                for one, stream in zip(found, streams, strict=True)
            ]

        return tuple(function(*filled(found)) for found in zip_longest(*streams))
