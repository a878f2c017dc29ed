"""Matrix products for inference: each takes a weight once and lays it out for its kernel."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Kernel = Callable[[Tensor], Tensor]

# A oneDNN call has a fixed cost of tens of microseconds, which a smaller matrix does not repay.
_ONEDNN_MIN_WEIGHTS = 2**17
_ONEDNN_TYPICAL_ROWS = 32


def best_kernel(weight: Tensor, bias: Tensor | None) -> Kernel:
    """The fastest `x @ weight.T + bias` that this device and dtype have.

    Args:
        weight: (outputs, inputs).
        bias: (outputs,).
    """
    if weight.device.type == "cpu" and weight.dtype == torch.float32:
        if weight.numel() >= _ONEDNN_MIN_WEIGHTS and _has_onednn():
            return _onednn(weight, bias)
        # BLAS multiplies a few rows faster by an input-major matrix.
        weight = weight.t().contiguous().t()
    return lambda states: F.linear(states, weight, bias)


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _onednn(weight: Tensor, bias: Tensor | None) -> Kernel:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _ONEDNN_TYPICAL_ROWS)
    linear = torch.ops.mkldnn._linear_pointwise.default
    one_row = functools.cache(lambda: _vector_matrix(weight, bias))  # one more copy, made on demand
    inputs = weight.size(1)

    def multiply(states: Tensor) -> Tensor:
        if states.numel() == inputs:
            return one_row()(states)
        return linear(states, packed, bias, "none", [], "")

    return multiply


def _vector_matrix(weight: Tensor, bias: Tensor | None) -> Kernel:
    """For a single row, where only the reading of the weights counts.

    Each thread streams one input-major slice, as BLAS does not thread this product on every CPU.
    """
    slices = max(n for n in range(1, torch.get_num_threads() + 1) if len(weight) % n == 0)
    matrices = weight.unflatten(0, (slices, -1)).transpose(1, 2).contiguous()
    offsets = (weight.new_zeros(len(weight)) if bias is None else bias).view(slices, 1, -1)

    def multiply(states: Tensor) -> Tensor:
        product = torch.baddbmm(offsets, states.reshape(-1).expand(slices, 1, -1), matrices)
        return product.view(*states.shape[:-1], -1)

    return multiply
