"""RMS(x) = x / sqrt(mean(x²) + 1e-6), for designs that route by it.

They are bound by memory, so RMS(x) is never made, and the gradients take as few passes as they can.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def inverse_rms(states: Tensor) -> Tensor:
    """(..., width) to the (..., 1) factor of RMS, in fp32 or wider."""
    wide = torch.promote_types(states.dtype, torch.float32)
    length = torch.linalg.vector_norm(states, dim=-1, keepdim=True, dtype=wide)
    return torch.rsqrt(length.square() / states.size(-1) + 1e-6)


def rms_times(states: Tensor, weight: Tensor) -> Tensor:
    """RMS(x) @ `weight`, in fp32 or wider."""
    if torch.is_grad_enabled():
        return _RmsTimes.apply(states, weight)
    return (states @ weight) * inverse_rms(states)


class _RmsTimes(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor) -> Tensor:
        factor = inverse_rms(states)
        product = (states @ weight) * factor
        context.save_for_backward(states, weight, factor, product)
        return product

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        states, weight, factor, product = context.saved_tensors
        along = (gradient * product).sum(dim=-1, keepdim=True) * factor.square() / states.size(-1)
        scaled = (gradient * factor).to(states.dtype)
        of_states = (scaled @ weight.t()).addcmul_(states, along.to(states.dtype), value=-1)
        return of_states, states.flatten(0, -2).t() @ scaled.flatten(0, -2)
