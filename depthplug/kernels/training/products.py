"""Linear layers with their gradients. Under autocast they multiply in 16 bits, but give fp32."""

import struct
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from depthplug.kernels import native

_JOB = struct.Struct("16q")

in_integers = ContextVar("in_integers", default=False)
"""Whether products round their factors to int16, which PyTorch's autocast cannot express."""


def has_fast_integers(device: torch.device) -> bool:
    """Whether products in int16 exist here. They do on x86 processors that have only AVX2."""
    library = native.library() if device.type == "cpu" else None
    return library is not None and bool(library.multiplies_integers())


def multiplies(dtype: torch.dtype, matrix: Tensor) -> bool:
    """Whether `product` takes this matrix, and can multiply in that type."""
    return native.supports(matrix) and (
        dtype is torch.float32
        or (dtype is torch.bfloat16 and native.required().multiplies_pairs())
        or (dtype is torch.int16 and has_fast_integers(matrix.device))
    )


def product_dtype(matrix: Tensor) -> torch.dtype:
    """That of its products, which autocast may narrow."""
    if in_integers.get() and native.supports(matrix):
        return torch.int16
    device = matrix.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else matrix.dtype


def _operand(matrix: Tensor) -> Tensor:
    return (matrix if 1 in matrix.stride() else matrix.contiguous()).float()


def _address(tensor: Tensor | None, *shape: int) -> int:
    if tensor is None:
        return 0
    assert tensor.shape == shape
    assert tensor.is_contiguous()
    assert native.supports(tensor)
    return tensor.data_ptr()


def product(
    left: Tensor,
    right: Tensor,
    dtype: torch.dtype,
    *,
    out: Tensor | None = None,
    adds: bool = False,
    bias: Tensor | None = None,
    relu: bool = False,
    gate: Tensor | None = None,
    sums: Tensor | None = None,
) -> Tensor:
    """(rows, inputs) `left` times the transpose of (outputs, inputs) `right`, without a gradient.

    Args:
        adds: to what is in `out`.
        gate: like the result, which is 0 wherever this is not positive.
        sums: the sum of each row of `left` is added to these. `left` must be a transpose.
    """
    left, right = _operand(left), _operand(right)
    (rows, inputs), outputs = left.shape, len(right)
    assert right.size(1) == inputs > 0
    assert sums is None or left.stride(0) == 1
    out = left.new_empty(rows, outputs) if out is None else out
    job = _JOB.pack(
        *(rows, outputs, inputs, dtype is not torch.float32, adds, relu),
        *(left.data_ptr(), *left.stride(), right.data_ptr(), *right.stride()),
        *(_address(out, rows, outputs), _address(bias, outputs)),
        *(_address(gate, rows, outputs), _address(sums, rows)),
    )
    native.required().training_product(job)
    return out


class _Chain(torch.autograd.Function):
    """Some pairs of a weight and a bias, with ReLU between them."""

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, states: Tensor, *parameters: Tensor) -> Tensor:
        weights, biases = parameters[::2], parameters[1::2]
        inputs = [states.reshape(-1, states.size(-1))]
        for weight, bias in zip(weights[:-1], biases, strict=False):
            inputs.append(product(inputs[-1], weight, dtype, bias=bias, relu=True))
        out = weights[0].new_empty(*states.shape[:-1], len(weights[-1]))
        product(inputs[-1], weights[-1], dtype, out=out.view(-1, out.size(-1)), bias=biases[-1])
        ctx.dtype = dtype
        ctx.save_for_backward(*inputs, *weights)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, needs, shape = ctx.saved_tensors, ctx.needs_input_grad, gradient.shape[:-1]
        count = len(saved) // 2
        found: list[Tensor | None] = [None] * len(needs)
        gradient = gradient.contiguous().view(-1, gradient.size(-1))
        for place in reversed(range(count)):
            inputs, weight, at = saved[place], saved[count + place], 2 + 2 * place
            if needs[at] or needs[at + 1]:
                sums = weight.new_zeros(len(weight)) if needs[at + 1] else None
                found[at : at + 2] = product(gradient.t(), inputs.t(), ctx.dtype, sums=sums), sums
            if place or needs[1]:
                gradient = product(gradient, weight.t(), ctx.dtype, gate=inputs if place else None)
        return None, gradient.view(*shape, -1) if needs[1] else None, *found[2:]


def chain(states: Tensor, *parameters: Tensor | None) -> Tensor | None:
    """Linear layers with ReLU between them, each as its weight and its bias."""
    weight = parameters[0]
    assert weight is not None
    if multiplies(dtype := product_dtype(weight), weight) and states.numel():
        return _Chain.apply(dtype, states, *parameters)
    return None


def linear(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    found = chain(states, weight, bias)
    return F.linear(states, weight, bias) if found is None else found
