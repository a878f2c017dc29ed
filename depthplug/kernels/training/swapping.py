"""Putting the kernels of training into a model for the length of a step."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from depthplug.kernels.packing import projections
from depthplug.kernels.training import attention, products, rows
from depthplug.nn.attention import Attention
from depthplug.nn.dropout import Dropout
from depthplug.nn.layers import ACTIVATIONS, Layer


def _mix(own: Attention, mask: Tensor | None, *parts: Tensor) -> Tensor:
    found = None if own.dropout.active else attention.attend(mask, *parts)
    return Attention.mix(own, mask, *parts) if found is None else found


def _feed_forward(layer: Layer, states: Tensor) -> Tensor:
    found = None
    is_plain = layer.activation is ACTIVATIONS["relu"] and layer.gate is None
    if is_plain and not layer.activation_dropout.active:
        found = products.chain(states, *layer.expand.fused(), *layer.contract.fused())
    return Layer.feed_forward(layer, states) if found is None else found


_METHODS: dict[type[nn.Module], tuple[str, Any]] = {
    Attention: ("mix", _mix),
    Layer: ("feed_forward", _feed_forward),
    Dropout: ("forward", rows.drop),
    nn.LayerNorm: ("forward", rows.normalise),
    nn.RMSNorm: ("forward", rows.normalise),
}


class TrainingKernels:
    """Those of one model. Outside a step it has none, so decoding and copying never meet them."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self._swaps: list[tuple[object, str, Any]] = [
            (module, name, partial(method, module))
            for module in model.modules()
            for kind, (name, method) in _METHODS.items()
            if isinstance(module, kind) and getattr(type(module), name) is getattr(kind, name)
        ]
        self._swaps += [(one, "linear", products.linear) for one in projections(model)]

    @contextmanager
    def swapped_in(self, in_integers: bool = False) -> Iterator[None]:
        """With --checkpoint-activations, the backward pass must be inside too."""
        earlier = products.in_integers.set(in_integers)
        for owner, name, kernel in self._swaps:
            vars(owner)[name] = kernel
        try:
            yield
        finally:
            products.in_integers.reset(earlier)
            for owner, name, _ in self._swaps:
                vars(owner).pop(name, None)
