"""Norms, dropout and the cross-entropy of some logits, with their gradients."""

import struct
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from depthplug.kernels import native
from depthplug.nn.ops import DROPOUT_LEVELS

_NORM = struct.Struct("5qd")


def _norm_of(states: Tensor, gain: Tensor, bias: Tensor | None, epsilon: float) -> bytes:
    tensors = states.data_ptr(), gain.data_ptr(), 0 if bias is None else bias.data_ptr()
    return _NORM.pack(states.numel() // len(gain), len(gain), *tensors, epsilon)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, gain: Tensor, bias: Tensor | None, eps: float) -> Tensor:
        out, ctx.epsilon = torch.empty_like(states), eps
        native.required().norm_forward(_norm_of(states, gain, bias, eps), out.data_ptr())
        ctx.save_for_backward(states, gain, bias)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (states, gain, bias), gradient = ctx.saved_tensors, gradient.contiguous()
        found, sums = (
            torch.empty_like(states),
            gain.new_zeros(torch.get_num_threads(), 2, len(gain)),
        )
        tensors = gradient.data_ptr(), found.data_ptr(), sums.data_ptr()
        norm = _norm_of(states, gain, bias, ctx.epsilon)
        native.required().norm_backward(norm, *tensors, len(sums))
        of_gain, of_bias = sums.sum(dim=0).unbind()
        return found, of_gain, None if bias is None else of_bias, None


def normalise(states: Tensor, gain: Tensor, bias: Tensor | None, epsilon: float) -> Tensor | None:
    fits = native.supports(states) and native.supports(gain) and gain.shape == states.shape[-1:]
    return _Norm.apply(states.contiguous(), gain, bias, epsilon) if fits else None


def _dropped(states: Tensor, seed: int, levels: int) -> Tensor:
    out = torch.empty_like(states := states.contiguous())
    native.required().dropout(states.data_ptr(), states.numel(), seed, levels, out.data_ptr())
    return out


class _Dropout(torch.autograd.Function):
    """It keeps no mask, as the seed gives that again."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, seed: int, levels: int) -> Tensor:
        ctx.draw = seed, levels
        return _dropped(states, seed, levels)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _dropped(gradient, *ctx.draw), None, None


def drop(states: Tensor, rate: float) -> Tensor | None:
    if (levels := round(rate * DROPOUT_LEVELS)) == DROPOUT_LEVELS or not native.supports(states):
        return None
    return _Dropout.apply(states, int(torch.randint(2**62, (), device="cpu")), levels)


def cross_entropy(logits: Tensor, targets: Tensor, gold: float, other: float) -> Tensor:
    """The smoothed loss, the plain one, and 1 if the target is likeliest, as (3, rows).

    Args:
        logits: (rows, types). The smoothed loss's gradient overwrites them.
        gold: the share of each row's target, beside the `other` that every type has.
    """
    (rows, types), targets = logits.shape, targets.long().contiguous()
    assert logits.is_contiguous()
    assert targets.shape == (rows,)
    if not 0 <= targets.min() <= targets.max() < types:
        raise IndexError(f"a target is none of the {types} types")
    terms = logits.new_empty(3, rows)
    given = logits.data_ptr(), targets.data_ptr(), rows, types, gold, other
    native.required().cross_entropy(*given, terms.data_ptr())
    return terms
