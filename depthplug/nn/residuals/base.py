"""The interface between layers and the way in which their sublayers are joined."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from torch import Tensor, nn

from depthplug.errors import DepthplugError
from depthplug.nn.config import StackConfig
from depthplug.nn.dropout import Dropout

Stream: TypeAlias = Any
"""What a design carries from sublayer to sublayer. Only the design looks inside."""

StreamT = TypeVar("StreamT")


@dataclass(frozen=True)
class Site:
    """One sublayer, as a design sees it. The layer owns the norm, under fairseq's name."""

    layer: int  # from 0
    index: int  # among all sublayers of the stack, from 0
    norm: nn.LayerNorm
    dropout: Dropout
    gate: Tensor | None = None  # (batch, 1, 1), while latent layers train

    def update(self, output: Tensor) -> Tensor:
        """What the sublayer writes: `output` after dropout and the gate."""
        output = self.dropout(output)
        return output if self.gate is None else output * self.gate


class Residual(nn.Module, ABC, Generic[StreamT]):
    """One stack's residual design. Every tensor here is (batch, time, width)."""

    has_final_norm: ClassVar[bool]
    """Whether the stack applies its last LayerNorm to every exit."""

    takes_gates: ClassVar[bool] = False
    """Whether a layer that writes zeros can be left out."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.config = config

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
