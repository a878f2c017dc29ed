"""Optional C kernels for decoding on a CPU, where PyTorch's cost for each call outweighs the work.

C trusts its pointers, so every tensor's type and shape is checked here.
"""

import ctypes
import struct

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.kernels import build

HEAD_WIDTHS = 16, 32, 64, 128
_PANEL = 64  # a multiple of products.c's, for either instruction set
_MOST_KEYS = 4096
_MOST_QUERIES = 64  # Our attention takes one query at a time, and PyTorch's whole blocks.
_PROBLEM = struct.Struct("23q")


def serves(tensor: Tensor) -> bool:
    """Whether there are kernels for a model with this weight."""
    plain = tensor.is_cpu and tensor.dtype in (torch.float32, torch.int8)
    return plain and build.library() is not None


class Product:
    """The kernel of an (outputs, inputs) `weight`: fp32, or int8 with `scales`. It takes fp32."""

    def __init__(self, weight: Tensor, scales: Tensor | None, bias: Tensor | None) -> None:
        library, (outputs, inputs) = build.library(), weight.shape
        assert library is not None
        assert (weight.dtype == torch.int8) == (scales is not None)
        if scales is not None and inputs % 16:
            weight = F.pad(weight, (0, -inputs % 16))
        values = weight.contiguous().view(torch.int32)
        words, flip = values.size(1), 0 if scales is None else 0x80808080
        panels = values.new_empty(outputs + -outputs % _PANEL, words)
        library.pack(values.data_ptr(), panels.data_ptr(), outputs, words, flip)
        vectors = scales, values.new_zeros(outputs) if bias is None else bias
        self._owned = (
            panels,
            *(None if one is None else one.float().contiguous() for one in vectors),
        )
        pointers = (0 if one is None else one.data_ptr() for one in self._owned)
        self._matrix = (ctypes.c_int64 * 6)(*pointers, outputs, inputs, words)
        self._multiply = library.product
        self.outputs, self.inputs, self.words = outputs, inputs, words

    def data_ptr(self) -> int:
        """The address of C's `Matrix`."""
        return ctypes.addressof(self._matrix)

    def __call__(self, states: Tensor) -> Tensor:
        *rows, width = states.shape
        if width != self.inputs or not states.is_cpu:
            raise RuntimeError(f"expected {self.inputs} features on the CPU, not {states.shape}")
        if states.dtype != torch.float32 or not states.is_contiguous():
            states = states.float().contiguous()
        out, count = states.new_empty((*rows, self.outputs)), states.numel() // width
        if self._multiply(self.data_ptr(), states.data_ptr(), count, out.data_ptr()):
            raise MemoryError
        return out

    def __deepcopy__(self, _: object) -> "Product":
        """It never changes, and a copy would hold the original's addresses."""
        return self


def mask_view(mask: Tensor, sentences: int, time: int) -> tuple[int, int, int, int] | None:
    """C's `View` of the mask for (sentences, time) queries, or None if C does not take them."""
    mask_sentences, heads, mask_time, slots = mask.shape
    by_sentence, _, by_time, by_slot = mask.stride()
    if (
        time <= _MOST_QUERIES
        and slots <= _MOST_KEYS
        and mask_sentences in (1, sentences)
        and heads == 1
        and mask_time in (1, time)
        and (by_slot == 1 or slots == 1)
        and mask.dtype == torch.float32
        and mask.is_cpu
    ):
        return mask.data_ptr(), by_sentence * (mask_sentences > 1), 0, by_time * (mask_time > 1)
    return None


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor | None:
    """As `Attention.mix`, or None for tensors that it does not take."""
    sentences, heads, time, width = queries.shape
    library, hidden, parts = (
        build.library(),
        mask_view(mask, sentences, time),
        (queries, keys, values),
    )
    if (
        library is None
        or hidden is None
        or width not in HEAD_WIDTHS
        or not keys.shape == values.shape == (sentences, heads, mask.size(3), width)
        or not all(
            one.is_cpu and one.dtype == torch.float32 and one.stride(3) == 1 for one in parts
        )
    ):
        return None
    out = queries.new_empty((sentences, time, heads * width))
    sizes = sentences * time, heads, time, width, mask.size(3)
    views = (word for one in parts for word in (one.data_ptr(), *one.stride()[:3]))
    library.attend(_PROBLEM.pack(*sizes, 0, *views, *hidden, out.data_ptr()))
    return out


def best_candidates(
    scores: Tensor, totals: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor] | None:
    """As the search's function of this name, or None for tensors that it does not take."""
    sentences, hypotheses, types = scores.shape
    if not (
        scores.is_cpu
        and totals.is_cpu
        and scores.dtype == totals.dtype == torch.float32
        and totals.shape == (sentences, hypotheses)
        and 0 < count <= hypotheses * types
        and (library := build.library()) is not None
    ):
        return None
    scores, totals = scores.contiguous(), totals.contiguous()
    best = scores.new_empty((sentences, count))
    parents, tokens = scores.new_empty((2, sentences, count), dtype=torch.long).unbind()
    found = best.data_ptr(), parents.data_ptr(), tokens.data_ptr()
    library.best_candidates(scores.data_ptr(), totals.data_ptr(), *scores.shape, count, *found)
    return best, parents, tokens
