"""The two forms in which a weight matrix is held: by rows for PyTorch, and in panels for C.

In int8, each output has a scale of its own.
"""

import ctypes
import mmap
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.kernels import native

LEVELS = 127
PANEL = 16
_INT8_INPUTS = 64  # An int8 row is filled up to a multiple of this, which AMX takes at once.
_CHUNK_WEIGHTS = 2**19


class Matrix(NamedTuple):
    """(outputs, inputs) `values`, and in int8 (outputs,) `scales`."""

    values: Tensor
    scales: Tensor | None = None

    def rounded(self) -> "Matrix":
        if self.scales is not None:
            return self
        scales = self.values.abs().amax(dim=1).float().clamp_(min=1e-20) / LEVELS
        return Matrix((self.values / scales[:, None]).round_().to(torch.int8), scales)

    def floats(self, dtype: torch.dtype) -> Tensor:
        scaled = self.values if self.scales is None else self.values * self.scales[..., None]
        return scaled.to(dtype)

    def select(self, outputs: Tensor | slice) -> "Matrix":
        return Matrix(self.values[outputs], None if self.scales is None else self.scales[outputs])

    def to(self, device: torch.device) -> "Matrix":
        return Matrix(
            self.values.to(device), None if self.scales is None else self.scales.to(device)
        )

    @classmethod
    def joined(cls, parts: "list[Matrix]") -> "Matrix":
        scales = [one.scales for one in parts if one.scales is not None]
        return cls(torch.cat([one.values for one in parts]), torch.cat(scales) if scales else None)


@dataclass(frozen=True, eq=False)
class Panels:
    """Groups of `PANEL` outputs, input by input. This is the same for every instruction set.

    Attributes:
        values: (panels, inputs, PANEL), or in int8 (panels, inputs / 4, PANEL, 4).
        scales: (outputs,).
        shape: the outputs and inputs, without the zeros that fill `values` up.
    """

    values: Tensor
    scales: Tensor | None
    shape: tuple[int, int]

    def __post_init__(self) -> None:
        values, scales = self.values, self.scales
        if scales is None:
            fits = values.is_floating_point()
        else:
            kinds = values.dtype, scales.dtype, scales.shape
            fits = kinds == (torch.int8, torch.float32, self.shape[:1])
        if not (fits and values.shape == _layout(self.shape, scales is not None)):
            raise ValueError(f"{tuple(values.shape)} are not the panels of a {self.shape} matrix")

    def __len__(self) -> int:
        return self.shape[0]

    @classmethod
    def of(cls, matrix: Matrix) -> "Panels":
        (outputs, inputs), int8 = matrix.values.shape, matrix.scales is not None
        panels, words, _, *bytes_ = _layout((outputs, inputs), int8)
        filling = 0, words * (4 if int8 else 1) - inputs, 0, panels * PANEL - outputs
        values = F.pad(matrix.values, filling).view(panels, PANEL, words, *bytes_)
        return cls(values.transpose(1, 2).contiguous(), matrix.scales, (outputs, inputs))

    @classmethod
    def empty(cls, shape: tuple[int, int], scales: Tensor | None) -> "Panels":
        dtype = torch.float32 if scales is None else torch.int8
        values = torch.zeros(_layout(shape, scales is not None), dtype=dtype, device="cpu")
        return cls(values, scales, shape)

    @classmethod
    def packed(cls, weight: Tensor, *, int8: bool, mapped: bool = False) -> "Panels":
        """As `of`, for floats that become fp32 or int8, by C and without a copy on the way.

        Args:
            mapped: whether `weight` is a file's unchanged mapping, whose pages can be let go.
        """
        outputs, inputs = weight.shape
        scales = weight.new_empty(outputs, dtype=torch.float32) if int8 else None
        panels = cls.empty((outputs, inputs), scales)
        rows = (_CHUNK_WEIGHTS // inputs // PANEL + 1) * PANEL
        for start in range(0, outputs, rows):
            given = weight[start : start + rows]
            chunk, values = given.float().contiguous(), panels.values[start // PANEL]
            targets = values.data_ptr(), 0 if scales is None else scales[start:].data_ptr()
            native.required().pack(chunk.data_ptr(), *chunk.shape, len(values), *targets)
            if mapped:
                let_go(given)
        return panels

    def first(self, outputs: int) -> "Panels":
        """A view of so many, which must fill whole panels."""
        scales = None if self.scales is None else self.scales[:outputs]
        return Panels(self.values[: outputs // PANEL], scales, (outputs, self.shape[1]))

    @cached_property
    def rounded(self) -> "Panels":
        """These fp32 panels in int8."""
        chunks = self.values.split(_CHUNK_WEIGHTS // self.values[0].numel() + 1)
        parts = [Panels.packed(one.transpose(1, 2).flatten(0, 1), int8=True) for one in chunks]
        scales = torch.cat([one.scales for one in parts if one.scales is not None])
        return Panels(torch.cat([one.values for one in parts]), scales[: len(self)], self.shape)

    def matrix(self, outputs: Tensor | None = None) -> Matrix:
        """By rows: all of them, or (..., inputs) for some (...) `outputs`."""
        if outputs is None:
            rows, scales = self.values.transpose(1, 2).flatten(0, 1)[: len(self)], self.scales
        else:
            rows = self.values[outputs // PANEL, :, outputs % PANEL]
            scales = None if self.scales is None else self.scales[outputs]
        return Matrix((rows if scales is None else rows.flatten(-2))[..., : self.shape[1]], scales)


def _layout(shape: tuple[int, int], int8: bool) -> tuple[int, ...]:
    panels, inputs = -(-shape[0] // PANEL), shape[1]
    return (
        (panels, (inputs + -inputs % _INT8_INPUTS) // 4, PANEL, 4)
        if int8
        else (panels, inputs, PANEL)
    )


def let_go(mapped: Tensor) -> None:
    """Take the pages of a file's unchanged mapping out of the process, until their next use."""
    start, end = mapped.data_ptr(), mapped.data_ptr() + mapped.nbytes
    start, end = start - start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    if mapped.is_contiguous() and start < end:
        size = ctypes.c_size_t(end - start)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), size, mmap.MADV_DONTNEED)


def floats_of(weight: Tensor | Panels) -> Tensor:
    """A stored weight as a plain tensor."""
    return weight.matrix().floats(torch.float32) if isinstance(weight, Panels) else weight
