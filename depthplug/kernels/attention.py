"""Attention by the C kernels, for short queries."""

import struct

import torch
from torch import Tensor

from depthplug.kernels import native
from depthplug.kernels.symbols import HEAD_WIDTHS, Heads

MOST_KEYS = 4096
MOST_QUERIES = 256  # Our attention takes one query at a time, and PyTorch's whole blocks.
_PROBLEM = struct.Struct("23q")


def mask_view(mask: Tensor | None, sentences: int, heads: int, time: int) -> tuple[int, ...] | None:
    """C's `View` of the mask for (sentences, heads, time) queries, or None if it does not fit."""
    if mask is None:
        return 0, 0, 0, 0
    mask_sentences, mask_heads, mask_time, slots = mask.shape
    by_sentence, by_head, by_time, by_slot = mask.stride()
    if (
        mask_sentences in (1, sentences)
        and mask_heads in (1, heads)
        and mask_time in (1, time)
        and (by_slot == 1 or slots == 1)
        and mask.dtype == torch.float32
        and mask.is_cpu
    ):
        strides = by_sentence * (mask_sentences > 1), by_head * (mask_heads > 1)
        return mask.data_ptr(), *strides, by_time * (mask_time > 1)
    return None


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor | None:
    """As `scaled_dot_product_attention`, or None for tensors that it does not take."""
    if isinstance(queries, Heads):
        return queries.attend(keys, values, mask)
    (sentences, heads, time, width), slots = queries.shape, keys.size(2)
    hidden, parts = mask_view(mask, sentences, heads, time), (queries, keys, values)
    if (
        hidden is None
        or width not in HEAD_WIDTHS
        or time > MOST_QUERIES
        or not 0 < slots <= MOST_KEYS
        or (mask is not None and mask.size(3) != slots)
        or not keys.shape == values.shape == (sentences, heads, slots, width)
        or not all(native.serves(one) and one.stride(3) == 1 for one in parts)
    ):
        return None
    out = queries.new_empty((sentences, time, heads, width))
    sizes = sentences * time, heads, time, width, slots
    views = (word for one in parts for word in (one.data_ptr(), *one.stride()[:3]))
    native.required().attend(_PROBLEM.pack(*sizes, 0, *views, *hidden, out.data_ptr()))
    return out.transpose(1, 2)
