"""Swapping a whole model's kernels for those of inference, and back."""

from collections.abc import Iterator
from functools import cached_property

from torch import Tensor, nn

from depthplug.kernels import native
from depthplug.kernels.floats import best_kernel
from depthplug.kernels.int8 import Int8Matrix, int8_kernel
from depthplug.kernels.replay import Replay
from depthplug.nn.attention import Attention
from depthplug.nn.layers import Layer
from depthplug.nn.model import Model
from depthplug.nn.projection import Kernel, Projection


class Packed:
    """A projection's kernel, which is made at its first call."""

    def __init__(self, projection: Projection, int8: bool) -> None:
        self._projection, self._int8 = projection, int8

    def __call__(self, states: Tensor) -> Tensor:
        return self.whole(states)

    @cached_property
    def whole(self) -> Kernel:
        return self.part(slice(None))

    def part(self, outputs: Tensor | slice) -> Kernel:
        weight, bias = (
            None if x is None else x.detach()[outputs] for x in self._projection.fused()
        )
        assert weight is not None
        if self._int8:
            return int8_kernel(Int8Matrix.of(weight, bias), weight.dtype)
        return best_kernel(weight, bias)


def pack(model: Model) -> None:
    for one in model.modules():
        if isinstance(one, Layer):
            one.replay = Replay()
        elif isinstance(one, Attention):
            one.kernel = native.attention
    for projection in projections(model):
        projection.kernel = Packed(projection, model.int8)


def unpack(model: Model) -> None:
    """Go back to the live weights."""
    for one in model.modules():
        if isinstance(one, Layer):
            one.replay = None
        elif isinstance(one, Attention):
            one.kernel = None
    for projection in projections(model):
        projection.kernel = None


def projections(model: nn.Module) -> Iterator[Projection]:
    """Every projection of a model."""
    for module in model.modules():
        yield from (one for one in vars(module).values() if isinstance(one, Projection))
