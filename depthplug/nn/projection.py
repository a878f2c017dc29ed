"""Linear layers that read the same input, run as one matrix product."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depthplug.nn.kernels import Kernel, best_kernel


class Projection:
    """The concatenated outputs of some `nn.Linear` layers.

    It owns no parameters, so the layers keep fairseq's names in the state dict. It is also the
    seam between training and inference: `pack` swaps the kernel, and no layer code changes.
    """

    def __init__(self, *linears: nn.Linear, on_demand: bool = False) -> None:
        """One that only some decodings call is packed `on_demand`, at its first call."""
        self._linears = linears
        self._on_demand = on_demand
        self._packed = False
        self._kernel: Kernel | None = None

    def __call__(self, states: Tensor) -> Tensor:
        """(..., inputs) to (..., the sum of the layers' outputs)."""
        if not self._packed or torch.is_grad_enabled():
            return F.linear(states, *self._fused())
        if self._kernel is None:
            self._kernel = self._new_kernel()
        return self._kernel(states)

    def _new_kernel(self) -> Kernel:
        weight, bias = self._fused()
        return best_kernel(weight.detach(), None if bias is None else bias.detach())

    def _fused(self) -> tuple[Tensor, Tensor | None]:
        if len(self._linears) == 1:
            return self._linears[0].weight, self._linears[0].bias
        return (
            torch.cat([linear.weight for linear in self._linears]),
            torch.cat([linear.bias for linear in self._linears]),
        )

    def pack(self) -> None:
        """Take a copy of the weights, for the fastest inference kernel."""
        self._packed, self._kernel = True, None if self._on_demand else self._new_kernel()

    def unpack(self) -> None:
        """Go back to the live weights."""
        self._packed, self._kernel = False, None


def projections(model: nn.Module) -> Iterator[Projection]:
    """Every projection of a model."""
    for module in model.modules():
        yield from (one for one in vars(module).values() if isinstance(one, Projection))
