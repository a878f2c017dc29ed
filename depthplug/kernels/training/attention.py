"""Attention with its gradients, for sentences of an ordinary length."""

import struct
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from depthplug.kernels import native
from depthplug.kernels.views import mask_view

MOST_TOKENS, MOST_FEATURES, _LANES = 256, 256, 16  # C keeps one head's scores on its stack.
_JOB = struct.Struct("42q")


def _views(parts: Sequence[Tensor], out: Tensor) -> list[int]:
    """C's `Views`. `out` is (batch, time, width)."""
    words: list[int] = []
    for part in parts:
        by_sentence, by_part, by_head, by_time, _ = part.stride()
        for place in range(part.size(1)):
            words += part.data_ptr() + 4 * place * by_part, by_sentence, by_head, by_time
    return [*words, out.data_ptr(), out.stride(0), parts[0].size(4), out.stride(1)]


def _sizes(parts: Sequence[Tensor]) -> tuple[int, ...]:
    sentences, _, heads, time, width = parts[0].shape
    return sentences, heads, time, parts[-1].size(3), width


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mask: tuple[int, ...], *parts: Tensor) -> Tensor:
        sentences, heads, time, slots, width = sizes = _sizes(parts)
        shares = parts[0].new_empty(sentences, heads, time, slots + -slots % _LANES)
        out = shares.new_empty(sentences, time, heads * width)
        job = _JOB.pack(*sizes, shares.data_ptr(), *mask, *_views(parts, out), *[0] * 16)
        native.required().attention_forward(job)
        ctx.save_for_backward(shares, *parts)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (shares, *parts), gradient = ctx.saved_tensors, gradient.contiguous()
        found = list(map(torch.empty_like, parts))  # Their strides spare the projection a copy.
        views = *_views(parts, gradient), *_views(found, gradient)
        job = _JOB.pack(*_sizes(parts), shares.data_ptr(), *[0] * 4, *views)
        native.required().attention_backward(job)
        return None, *found


def attend(mask: Tensor | None, *parts: Tensor) -> Tensor | None:
    """As `Ops.attend_heads`, or None for tensors that it does not take."""
    sentences, heads, time, slots, width = _sizes(parts)
    if (
        not all(native.supports(one) and one.stride(4) == 1 for one in parts)
        or parts[-1].shape != (sentences, 4 - len(parts), heads, slots, width)
        or max(time, slots) > MOST_TOKENS
        or width > MOST_FEATURES
        or width % _LANES
        or (mask is not None and mask.requires_grad)
        or (hidden := mask_view(mask, slots, sentences, heads, time)) is None
    ):
        return None
    return _Attention.apply(hidden, *parts)
