"""Tensors as the `View`s of csrc/kernels.h."""

import torch
from torch import Tensor

NOTHING = 0, 0, 0, 0


def view_of(tensor: Tensor, dtype: torch.dtype, *shape: int) -> tuple[int, ...] | None:
    """Of one whose first axes broadcast to the sentences and the time, with any heads between.

    It is None if the tensor does not fit, or has gaps between the features that follow.
    """
    sizes, strides, count = tensor.shape, tensor.stride(), len(shape)
    if not (tensor.dtype is dtype and tensor.is_cpu and count <= len(sizes) <= count + 1):
        return None
    if len(sizes) > count and sizes[-1] > 1 and strides[-1] != 1:
        return None
    if any(size != 1 and size != wanted for size, wanted in zip(sizes, shape, strict=False)):
        return None
    head = strides[1] * (sizes[1] > 1) if count == 3 else 0
    time = strides[count - 1] * (sizes[count - 1] > 1)
    return tensor.data_ptr(), strides[0] * (sizes[0] > 1), head, time


def mask_view(mask: Tensor | None, slots: int, *shape: int) -> tuple[int, ...] | None:
    """For (sentences, heads, time) queries."""
    if mask is None:
        return NOTHING
    return view_of(mask, torch.float32, *shape) if mask.size(3) == slots else None
