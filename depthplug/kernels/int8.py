"""Matrix products in int8, with a scale for each output channel and for each row of states.

One scale for a whole batch would take fewer operations, but a sentence's rounding would then
depend on its neighbours.
"""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.kernels import native
from depthplug.kernels.floats import TYPICAL_ROWS, best_kernel, by_rows
from depthplug.nn.projection import Kernel

_LEVELS = 127
_FEW_ROWS = 16
_Backend = Callable[["Int8Matrix"], Kernel]
"""Its kernel takes rows within ±1, may overwrite them, and adds no bias."""


class Int8Matrix(NamedTuple):
    """(outputs, inputs) `values`, and for each output a scale and maybe a bias."""

    values: Tensor
    scales: Tensor
    bias: Tensor | None

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None) -> "Int8Matrix":
        weight = weight.float()
        scales = weight.abs().amax(dim=1).clamp_(min=1e-20) / _LEVELS
        values = (weight / scales[:, None]).round_().to(torch.int8)
        return cls(values, scales, None if bias is None else bias.float())

    def select(self, outputs: Tensor) -> "Int8Matrix":
        bias = None if self.bias is None else self.bias[outputs]
        return Int8Matrix(self.values.index_select(0, outputs), self.scales[outputs], bias)


def int8_kernel(matrix: Int8Matrix, dtype: torch.dtype) -> Kernel:
    """The fastest product for states of `dtype`."""
    if native.serves(matrix.values) and _is_exact(_native, matrix.values.device):
        kernel = _native(matrix)
    elif None in (backends := _backends(matrix.values.device)):
        weight = (matrix.values * matrix.scales[:, None]).to(dtype)  # Only the weights are rounded.
        return best_kernel(weight, None if matrix.bias is None else matrix.bias.to(dtype))
    else:
        few, many = (functools.partial(_with_row_scales, one, matrix) for one in backends if one)
        limit = _FEW_ROWS * matrix.values.size(1)
        kernel = few() if backends[0] is backends[1] else by_rows(limit, few, many)
    return kernel if dtype == torch.float32 else lambda states: kernel(states.float()).to(dtype)


@functools.cache
def _backends(device: torch.device) -> tuple[_Backend | None, _Backend | None]:
    """For few rows and for many."""

    def first(*backends: _Backend) -> _Backend | None:
        return next((one for one in backends if _is_exact(one, device)), None)

    vnni = device.type == "cpu" and torch.cpu._is_vnni_supported()
    # On other CPUs, this product is a plain loop.
    unpacked = first(_int_mm) if vnni or device.type == "cuda" else None
    if device.type != "cpu":
        return unpacked, unpacked
    few = first(_fbgemm, functools.partial(_fbgemm, levels=_LEVELS // 2)) or unpacked
    return few, (first(_onednn) if vnni else None) or few


@functools.cache
def _is_exact(backend: _Backend, device: torch.device) -> bool:
    """Whether it exists, and does not overflow: without VNNI, x86 sums byte pairs in 16 bits."""
    ones = torch.ones(64, 64, dtype=torch.float32, device=device)
    try:
        product = backend(Int8Matrix.of(ones, None))(ones.clone())
    except (RuntimeError, AttributeError):
        return False
    return torch.allclose(product, ones * 64)


def _with_row_scales(backend: _Backend, matrix: Int8Matrix) -> Kernel:
    product, bias = backend(matrix), matrix.bias

    def multiply(states: Tensor) -> Tensor:
        work = states.abs()
        largest = work.amax(dim=-1, keepdim=True)
        # A row of zeros becomes NaN, then some integers, and then zeros again.
        output = product(torch.div(states, largest, out=work))
        if bias is None:
            return output.mul_(largest)
        return torch.addcmul(bias, output, largest, out=output)

    return multiply


def _native(matrix: Int8Matrix) -> Kernel:
    """Unlike the others, it scales the rows and adds the bias itself."""
    return native.Product(*matrix)


def _fbgemm(matrix: Int8Matrix, levels: int = _LEVELS) -> Kernel:
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        raise RuntimeError("PyTorch would pack for another library")
    zeros = torch.zeros_like(matrix.scales, dtype=torch.long)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Quantised tensors are deprecated.
        weight = torch._make_per_channel_quantized_tensor(matrix.values, matrix.scales, zeros, 0)
        packed = torch.ops.quantized.linear_prepack(weight, None)
    linear = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
    return lambda rows: linear(rows, 1 / levels, levels + 1, packed)


def _onednn(matrix: Int8Matrix) -> Kernel:
    values, scales, _ = matrix
    packed = torch.ops.onednn.qlinear_prepack(values, [TYPICAL_ROWS, values.size(1)])
    zeros, middle = torch.zeros_like(scales, dtype=torch.long), scales.new_tensor(_LEVELS + 1.5)
    linear = torch.ops.onednn.qlinear_pointwise.default
    rest = 1 / _LEVELS, _LEVELS + 1, packed, scales, zeros, None, 1.0, 0, torch.float32, "none"

    def multiply(rows: Tensor) -> Tensor:
        unsigned = torch.add(middle, rows, alpha=_LEVELS, out=rows).to(torch.uint8)
        output: Tensor = linear(unsigned, *rest, [], "")
        return output

    return multiply


def _int_mm(matrix: Int8Matrix) -> Kernel:
    """On a GPU it needs over 16 rows, and other sizes that 8 divides."""
    (outputs, inputs), scales = matrix.values.shape, matrix.scales / _LEVELS
    fewest_rows, multiple = _int_mm_limits(matrix.values.device)
    weight = _padded(matrix.values, -outputs % multiple, -inputs % multiple).t()

    def multiply(rows: Tensor) -> Tensor:
        whole = rows.mul_(_LEVELS).round_().to(torch.int8).reshape(-1, inputs)
        padded = _padded(whole, max(fewest_rows - len(whole), 0), -inputs % multiple)
        sums = torch._int_mm(padded, weight)[: len(whole), :outputs]
        return (sums * scales).view(*rows.shape[:-1], outputs)

    return multiply


def _int_mm_limits(device: torch.device) -> tuple[int, int]:
    return (1, 1) if device.type == "cpu" else (24, 8)


def _padded(matrix: Tensor, rows: int, columns: int) -> Tensor:
    return F.pad(matrix, (0, columns, 0, rows)) if rows or columns else matrix
