"""Linear layers that read the same input, run as one matrix product."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depthplug.nn.ops import Kernel, ops


def needs_gradient(owner: nn.Linear | nn.Embedding) -> bool:
    """A kernel has none. A model that was loaded to decode has nothing but its kernels."""
    return torch.is_grad_enabled() and not owner.weight.is_meta


class Projection:
    """The concatenated outputs of some `nn.Linear` layers.

    It owns no parameters, so the layers keep fairseq's names in the state dict. For decoding, a
    `kernel` holds their matrix.
    """

    def __init__(self, *linears: nn.Linear) -> None:
        self.linears = linears
        self.kernel: Kernel | None = None

    def __call__(self, states: Tensor) -> Tensor:
        """(..., inputs) to (..., the sum of the layers' outputs)."""
        if self.kernel is None or needs_gradient(self.linears[0]):
            return ops().linear(states, *self.fused())
        return ops().product(self.kernel, states)

    def part(self, outputs: Tensor | None, *, rough: bool = False) -> Callable[[Tensor], Tensor]:
        """The product for some (places,) among the outputs, or all. If `rough`, it may round."""
        if self.kernel is not None:
            kernel = self.kernel.rounded if rough else self.kernel
            return kernel if outputs is None else kernel.part(outputs)
        if outputs is None:
            return self
        weight, bias = self.fused()
        return partial(
            F.linear, weight=weight[outputs], bias=None if bias is None else bias[outputs]
        )

    def fused(self) -> tuple[Tensor, Tensor | None]:
        """The weight and the bias."""
        if len(self.linears) == 1:
            return self.linears[0].weight, self.linears[0].bias
        weight, biases = torch.cat([x.weight for x in self.linears]), [x.bias for x in self.linears]
        return weight, None if biases[0] is None else torch.cat(tuple(biases))
