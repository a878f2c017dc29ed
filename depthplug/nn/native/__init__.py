"""Optional C kernels for decoding on a CPU, where PyTorch's cost for each call outweighs the work.

C trusts its pointers, so every tensor's type and shape is checked here.
"""

import ctypes
import struct
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.nn.native import build

_PANEL = 64
_HEAD_WIDTHS = 16, 32, 64, 128
_MOST_KEYS = 4096
_MOST_QUERIES = 64  # With more, PyTorch's matrix products win.
_PROBLEM = struct.Struct("26q")


def serves(tensor: Tensor) -> bool:
    """Whether there are kernels for a model with this weight."""
    plain = tensor.is_cpu and tensor.dtype in (torch.float32, torch.int8)
    return plain and build.library() is not None


def product(
    weight: Tensor, scales: Tensor | None, bias: Tensor | None
) -> Callable[[Tensor], Tensor]:
    """The kernel of an (outputs, inputs) `weight`: fp32, or int8 with `scales`. It takes fp32."""
    library, (outputs, inputs) = build.library(), weight.shape
    assert library is not None
    assert (weight.dtype == torch.int8) == (scales is not None)
    if scales is not None and inputs % 16:
        weight = F.pad(weight, (0, -inputs % 16))
    values = weight.contiguous().view(torch.int32)
    words, flip = values.size(1), 0 if scales is None else 0x80808080
    panels = values.new_empty(outputs + -outputs % _PANEL, words)
    library.pack(values.data_ptr(), panels.data_ptr(), outputs, words, flip)
    bias = values.new_zeros(outputs) if bias is None else bias
    owned = panels, *(None if one is None else one.float().contiguous() for one in (scales, bias))
    pointers = (0 if one is None else one.data_ptr() for one in owned)
    matrix = (ctypes.c_int64 * 6)(*pointers, outputs, inputs, words)
    address, multiply = ctypes.addressof(matrix), library.product

    def kernel(states: Tensor, _alive: object = (owned, matrix)) -> Tensor:
        *rows, width = states.shape
        if width != inputs or not states.is_cpu:
            raise RuntimeError(f"expected {inputs} features on the CPU, but got {states.shape}")
        if states.dtype != torch.float32 or not states.is_contiguous():
            states = states.float().contiguous()
        out = states.new_empty((*rows, outputs))
        if multiply(address, states.data_ptr(), states.numel() // inputs, out.data_ptr()):
            raise MemoryError
        return out

    return kernel


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor | None:
    """As `Attention.mix`, or None for tensors that it does not take."""
    sentences, heads, time, width = queries.shape
    mask_sentences, mask_heads, mask_time, slots = mask.shape
    query, key, value, hidden = queries.stride(), keys.stride(), values.stride(), mask.stride()
    library = build.library()
    if not (
        library is not None
        and width in _HEAD_WIDTHS
        and time <= _MOST_QUERIES
        and slots <= _MOST_KEYS
        and keys.shape == values.shape == (sentences, heads, slots, width)
        and mask_sentences in (1, sentences)
        and mask_heads == 1
        and mask_time in (1, time)
        and query[3] == key[3] == value[3] == 1
        and (hidden[3] == 1 or slots == 1)
        and queries.dtype == keys.dtype == values.dtype == mask.dtype == torch.float32
        and (queries.is_cpu and keys.is_cpu and values.is_cpu and mask.is_cpu)
    ):
        return None
    out = queries.new_empty((sentences, time, heads * width))
    problem = _PROBLEM.pack(
        *(sentences, heads, time, width, slots),
        *(queries.data_ptr(), *query, keys.data_ptr(), *key, values.data_ptr(), *value),
        *(mask.data_ptr(), hidden[0] * (mask_sentences > 1), 0, hidden[2] * (mask_time > 1), 1),
        out.data_ptr(),
    )
    library.attend(problem)
    return out
