"""The seam on the C kernels of training. Each leaves to PyTorch what it cannot take."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from depthplug.kernels.training import attention, products, rows
from depthplug.nn.heads import Heads
from depthplug.nn.ops import Linear, Ops, using


class TrainingOps(Ops):
    def linear(self, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return products.linear(states, weight, bias)

    def relu_network(self, states: Tensor, first: Linear, second: Linear) -> Tensor:
        found = products.chain(states, *first.fused(), *second.fused())
        return super().relu_network(states, first, second) if found is None else found

    def norm(self, states: Tensor, gain: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
        found = rows.normalise(states, gain, bias, epsilon)
        return super().norm(states, gain, bias, epsilon) if found is None else found

    def drop(self, states: Tensor, rate: float) -> Tensor:
        found = rows.drop(states, rate)
        return super().drop(states, rate) if found is None else found

    def attend_heads(self, heads: Heads, mask: Tensor | None, *parts: Tensor) -> Tensor:
        found = None if heads.dropout else attention.attend(mask, *parts)
        return super().attend_heads(heads, mask, *parts) if found is None else found


@contextmanager
def training_kernels(in_integers: bool = False) -> Iterator[None]:
    """With --checkpoint-activations, the backward pass must be inside too."""
    earlier = products.in_integers.set(in_integers)
    try:
        with using(TrainingOps()):
            yield
    finally:
        products.in_integers.reset(earlier)
