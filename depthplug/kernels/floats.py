"""Matrix products for inference: each takes a weight once and lays it out for its kernel."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.kernels import native
from depthplug.nn.projection import Kernel

TYPICAL_ROWS = 32
"""What oneDNN is told to lay a matrix out for."""
# A oneDNN call has a fixed cost of tens of microseconds, which a smaller matrix does not repay.
_ONEDNN_MIN_WEIGHTS = 2**17
_HALF = torch.bfloat16, torch.float16


def best_kernel(weight: Tensor, bias: Tensor | None) -> Kernel:
    """The fastest `x @ weight.T + bias` that this device and dtype have.

    Args:
        weight: (outputs, inputs).
        bias: (outputs,).
    """
    if native.serves(weight):
        return native.Product(weight, None, bias)
    if weight.device.type == "cpu":
        dtype, large = weight.dtype, weight.numel() >= _ONEDNN_MIN_WEIGHTS
        if dtype in _HALF and not _onednn_has(dtype):  # PyTorch would emulate it, slowly.
            wide = best_kernel(weight.float(), None if bias is None else bias.float())
            return lambda states: wide(states.float()).to(dtype)
        if large and dtype in _HALF:
            return _onednn(weight, bias)
        if large and _onednn_has(dtype):
            one_row = functools.partial(_vector_matrix, weight, bias)
            return by_rows(weight.size(1), one_row, functools.partial(_onednn, weight, bias))
        if dtype == torch.float32:  # BLAS multiplies a few rows faster by an input-major matrix.
            weight = weight.t().contiguous().t()
    return lambda states: F.linear(states, weight, bias)


def by_rows(limit: int, few: Callable[[], Kernel], many: Callable[[], Kernel]) -> Kernel:
    """One kernel for up to `limit` elements and one for more, each made when first needed."""
    few, many = functools.cache(few), functools.cache(many)
    return lambda states: (few() if states.numel() <= limit else many())(states)


def _onednn_has(dtype: torch.dtype) -> bool:
    ops = torch.ops.mkldnn
    if not (torch.backends.mkldnn.is_available() and hasattr(ops, "_linear_pointwise")):
        return False
    if dtype == torch.bfloat16:
        return torch.cpu._is_avx512_bf16_supported() and bool(ops._is_mkldnn_bf16_supported())
    return dtype == torch.float32 or (dtype == torch.float16 and ops._is_mkldnn_fp16_supported())


def _onednn(weight: Tensor, bias: Tensor | None) -> Kernel:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
    linear = torch.ops.mkldnn._linear_pointwise.default
    return lambda states: linear(states, packed, bias, "none", [], "")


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
