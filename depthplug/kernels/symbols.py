"""Stand-ins for tensors, which note what is done to them as instructions for csrc/program.c."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

Kind = IntEnum(
    "Kind",
    "LOOK_UP LOOK_UP_PLAIN NORM SCALE TIMES ACTIVATE FEED_BACK HALT NORM_HEADS ROTATE"
    " ZEROS COLUMNS INVERSE_RMS RMS_TIMES SINKHORN MIX WEIGH"
    " PRODUCT STORE ATTEND GATHER MERGE",
    start=0,
)


class UnrecordableError(TypeError):
    """C has no instruction for something, which the message names."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise UnrecordableError(what)


def weights_of(tensor: Tensor, *shape: int) -> Tensor:
    """As C reads them."""
    require(tensor.is_cpu and tensor.dtype is torch.float32, f"weights in {tensor.dtype}")
    return tensor.detach().expand(shape).contiguous()


@dataclass(frozen=True)
class Indices:
    """A call's (batch, time) indices. `old` is read as `new`, and `offset` is added."""

    tensor: "Symbol"
    offset: int = 0
    old: int = -1
    new: int = -1

    def __add__(self, offset: int) -> "Indices":
        return replace(self, offset=self.offset + offset)


class Symbol:
    """Stands for (batch, time, width) states."""

    dtype = torch.float32

    def __init__(self, code: list["Instruction"], width: int) -> None:
        self.code, self.width = code, width

    def size(self, axis: int) -> int:
        require(axis in (2, -1), "the size of a batch")
        return self.width

    def to(self, dtype: torch.dtype) -> "Symbol":
        require(dtype is self.dtype, f"states in {dtype}")
        return self

    def then(self, kind: Kind, width: int | None = None, **rest: Any) -> "Symbol":
        """The result of one more instruction. It is as wide as this, unless `width` says."""
        result = Symbol(self.code, self.width if width is None else width)
        self.code.append(Instruction(kind, self, result, **rest))
        return result

    def __mul__(self, factor: "Symbol | Tensor | float") -> "Symbol":
        if isinstance(factor, Symbol):
            require(factor.width == self.width, "multiplying states of two widths")
            return self.then(Kind.TIMES, other=factor)
        if isinstance(factor, Tensor):
            return self.then(Kind.SCALE, weights=weights_of(factor, self.width))
        return self if factor == 1 else self.then(Kind.SCALE, number=factor)

    def __add__(self, other: "Symbol | Tensor | float") -> "Symbol":
        if isinstance(other, Symbol):
            require(other.width == self.width, "adding states of two widths")
            return other.then(Kind.SCALE, other=self)
        return self.then(Kind.SCALE, bias=weights_of(torch.as_tensor(other * 1.0), self.width))

    __rmul__, __radd__ = __mul__, __add__


@dataclass
class Instruction:
    """As in program.c, which says what each kind makes of these."""

    kind: Kind
    source: Symbol
    result: Symbol
    other: Symbol | None = None
    listed: tuple[Symbol, ...] = ()
    options: tuple[int, ...] = ()
    weights: Any = None
    bias: Tensor | None = None
    number: float = 1.0

    @property
    def inputs(self) -> list[Symbol]:
        return [self.source, *([] if self.other is None else [self.other]), *self.listed]
