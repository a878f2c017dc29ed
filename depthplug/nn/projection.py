"""Linear layers that read the same input, run as one matrix product."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depthplug.nn.int8 import Int8Matrix, int8_kernel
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
        self.packed = self._int8 = False
        self._kernel: Kernel | None = None
        self._quantised: Int8Matrix | None = None

    def __call__(self, states: Tensor) -> Tensor:
        """(..., inputs) to (..., the sum of the layers' outputs)."""
        if not self.packed or torch.is_grad_enabled():
            return F.linear(states, *self._fused())
        return self.kernel(states)

    @property
    def kernel(self) -> Kernel:
        """That of a packed projection."""
        assert self.packed
        if self._kernel is None:
            self._kernel = self._new_kernel()
        return self._kernel

    def part(self, outputs: Tensor) -> Kernel:
        """A kernel for some (places,) among the outputs, to be used for one batch."""
        if self._int8:
            if self._quantised is None:
                self._quantised = Int8Matrix.of(*self._detached())
            return int8_kernel(self._quantised.select(outputs), self._dtype, lasting=False)
        weight, bias = self._detached()
        return best_kernel(weight.index_select(0, outputs), None if bias is None else bias[outputs])

    def _new_kernel(self) -> Kernel:
        if self._int8:
            return int8_kernel(Int8Matrix.of(*self._detached()), self._dtype)
        return best_kernel(*self._detached())

    @property
    def _dtype(self) -> torch.dtype:
        return self._linears[0].weight.dtype

    def _detached(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = self._fused()
        return weight.detach(), None if bias is None else bias.detach()

    def _fused(self) -> tuple[Tensor, Tensor | None]:
        if len(self._linears) == 1:
            return self._linears[0].weight, self._linears[0].bias
        return (
            torch.cat([linear.weight for linear in self._linears]),
            torch.cat([linear.bias for linear in self._linears]),
        )

    def pack(self, *, int8: bool = False) -> None:
        """Take a copy of the weights, for the fastest inference kernel."""
        self.unpack()
        self.packed, self._int8 = True, int8
        if not self._on_demand:
            self._kernel = self._new_kernel()

    def unpack(self) -> None:
        """Go back to the live weights."""
        self.packed = self._int8 = False
        self._kernel = self._quantised = None
