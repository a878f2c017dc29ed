"""Swapping a whole model's kernels for those of inference, and back."""

from collections.abc import Iterator

from torch import nn

from depthplug.nn.layers import Layer
from depthplug.nn.projection import Projection
from depthplug.nn.replay import Replay


def pack(model: nn.Module, *, int8: bool = False) -> None:
    """Take copies of the weights as they are now."""
    for layer in _layers(model):
        layer.replay = Replay()
    for projection in set(projections(model)):  # Shared layers share theirs.
        projection.pack(int8=int8)


def unpack(model: nn.Module) -> None:
    """Go back to the live weights."""
    for layer in _layers(model):
        layer.replay = None
    for projection in projections(model):
        projection.unpack()


def projections(model: nn.Module) -> Iterator[Projection]:
    """Every projection of a model."""
    for module in model.modules():
        yield from (one for one in vars(module).values() if isinstance(one, Projection))


def _layers(model: nn.Module) -> Iterator[Layer]:
    return (one for one in model.modules() if isinstance(one, Layer))
