"""Linear layers that read the same input, run as one matrix product."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Kernel = Callable[[Tensor], Tensor]


class Projection:
    """The concatenated outputs of some `nn.Linear` layers.

    It owns no parameters, so the layers keep fairseq's names in the state dict. It is also the
    seam between training and inference: a `kernel` takes its place, and no layer code changes.
    """

    def __init__(self, *linears: nn.Linear) -> None:
        self.linears = linears
        self.kernel: Kernel | None = None

    def __call__(self, states: Tensor) -> Tensor:
        """(..., inputs) to (..., the sum of the layers' outputs)."""
        if self.kernel is None or torch.is_grad_enabled():
            return F.linear(states, *self.fused())
        return self.kernel(states)

    def fused(self) -> tuple[Tensor, Tensor | None]:
        """The weight and the bias."""
        if len(self.linears) == 1:
            return self.linears[0].weight, self.linears[0].bias
        return (
            torch.cat([linear.weight for linear in self.linears]),
            torch.cat([linear.bias for linear in self.linears]),
        )
