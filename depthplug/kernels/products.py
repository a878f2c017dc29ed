"""Matrix products by the C kernels."""

import ctypes
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy
import torch
from torch import Tensor

from depthplug.kernels import native
from depthplug.kernels.matrices import PANEL, Matrix, Panels

_LARGE = 2**16  # floats
_GROUP = 64  # C reads so many outputs at once.


def _reusable(size: int) -> Tensor:
    """So many floats, on a cache line. The next step's logits can take their place in the heap.

    PyTorch asks `malloc` for aligned blocks, for which a freed one of the same size is too small.
    """
    block = torch.from_numpy(numpy.empty(size + 16, numpy.float32))
    return block.narrow(0, -block.data_ptr() % 64 // 4, size)


def _same(one: Tensor, other: Tensor) -> int:
    """How many outputs, in whole panels, both start with. The shorter's last is never counted."""
    count = min(len(one), len(other)) - 1
    return int(one[:count].eq(other[:count]).cumprod(0).sum()) // PANEL * PANEL


class Product:
    """The outputs of some fp32 or int8 matrices, side by side. It shares their memory.

    States of another `dtype` than fp32 are converted on the way in and out.
    """

    def __init__(
        self, parts: Sequence[Panels], biases: Sequence[Tensor], dtype: torch.dtype = torch.float32
    ) -> None:
        if any(len(one) % PANEL for one in parts[:-1]):
            parts = [Panels.of(Matrix.joined([one.matrix() for one in parts]))]
        assert len({(one.shape[1], one.values.dtype) for one in parts}) == 1
        assert all(one.values.is_cpu and one.values.is_contiguous() for one in parts)
        assert parts[0].values.dtype in (torch.float32, torch.int8)
        self._parts, self._biases, self._dtype = parts, biases, dtype
        self.outputs, self.inputs = sum(map(len, parts)), parts[0].shape[1]
        self.words = parts[0].values.size(1)
        self._matrices: list[tuple[Any, ...]] = []
        self._earlier: tuple[Tensor, Panels] | None = None  # a part, with its outputs

    def _new_matrix(self) -> tuple[Any, ...]:
        """C's `Matrix`, and what it points to."""
        size, step = self.outputs + -self.outputs % _GROUP, 4 * PANEL * self.words

        def vector(pieces: Sequence[Tensor]) -> Tensor:
            filling = size - sum(map(len, pieces))
            if len(pieces) == 1 and not filling:
                return pieces[0].float().contiguous()
            return torch.cat([*pieces, torch.zeros(filling, dtype=torch.float32, device="cpu")])

        starts = [(one.values.data_ptr(), one.values.nbytes) for one in self._parts]
        places = [place for start, count in starts for place in range(start, start + count, step)]
        panels = (ctypes.c_int64 * (size // PANEL))(
            *places, *places[-1:] * (size // PANEL - len(places))
        )
        scales = [one.scales for one in self._parts if one.scales is not None]
        vectors = (
            vector(scales) if scales else None,
            vector(self._biases),
            vector([]) if scales else None,
        )
        pointers = (0 if one is None else one.data_ptr() for one in vectors)
        sizes = self.outputs, self.inputs, self.words
        matrix = (ctypes.c_int64 * 7)(ctypes.addressof(panels), *pointers, *sizes)
        if scales:
            native.required().sum_weights(ctypes.addressof(matrix))
        return matrix, panels, vectors

    def data_ptr(self) -> int:
        """The address of C's `Matrix`, which is made at first use. Another thread may be first."""
        if not self._matrices:
            self._matrices.append(self._new_matrix())
        return ctypes.addressof(self._matrices[0][0])

    def __call__(self, states: Tensor) -> Tensor:
        """(..., inputs) to (..., outputs)."""
        *rows, width = states.shape
        if width != self.inputs or not states.is_cpu:
            raise RuntimeError(f"expected {self.inputs} features on the CPU, not {states.shape}")
        if states.dtype is not torch.float32 or not states.is_contiguous():
            states = states.float().contiguous()
        count = states.numel() // width
        shape, size = (*rows, self.outputs), count * self.outputs
        out = states.new_empty(shape) if size < _LARGE else _reusable(size).view(shape)
        if native.required().product(self.data_ptr(), states.data_ptr(), count, out.data_ptr()):
            raise MemoryError
        return out if self._dtype is torch.float32 else out.to(self._dtype)

    def rows(self, outputs: Tensor) -> Tensor:
        """The (..., inputs) weights of some (...) outputs, as a table of embeddings gives them."""
        (whole,) = self._parts
        return whole.matrix(outputs).floats(self._dtype)

    def part(self, outputs: Tensor) -> "Product":
        """The product for some (places,) among the outputs.

        If most of them start as an earlier part's did, the two share those weights.
        """
        outputs = outputs.long().contiguous()
        if not (outputs.is_cpu and 0 <= outputs.min() <= outputs.max() < self.outputs):
            raise IndexError("these are not outputs of this product")
        if (earlier := self._earlier) and 2 * (count := _same(earlier[0], outputs)) > len(outputs):
            parts = [earlier[1].first(count), self._selected(outputs[count:])]
        else:
            parts = [self._selected(outputs)]
            self._earlier = outputs.clone(), parts[0]
        return Product(parts, [one[outputs] for one in self._biases], self._dtype)

    def _selected(self, outputs: Tensor) -> Panels:
        (whole,) = self._parts
        scales = None if whole.scales is None else whole.scales[outputs]
        part = Panels.empty((len(outputs), self.inputs), scales)
        chosen = outputs.data_ptr(), len(outputs)
        native.required().select_outputs(self.data_ptr(), *chosen, part.values.data_ptr())
        return part

    @cached_property
    def rounded(self) -> "Product":
        """The same in int8."""
        if self._parts[0].scales is not None:
            return self
        return Product([one.rounded for one in self._parts], self._biases, self._dtype)

    def __deepcopy__(self, _: object) -> "Product":
        """It never changes, and a copy would hold the original's addresses."""
        return self
