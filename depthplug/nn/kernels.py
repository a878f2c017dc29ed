"""Matrix products for inference: each takes a weight once and lays it out for its kernel."""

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
    return lambda states: linear(states, packed, bias, "none", [], "")
