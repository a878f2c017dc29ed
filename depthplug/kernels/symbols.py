"""Stand-ins for tensors, which note what the model's own code does to them as steps for C.

They have only the methods that C has a step for. Any other ends the recording, and is named.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# These follow the enums of csrc/.
LOOK_UP, LOOK_UP_PLAIN, NORM, PRODUCT, STORE, ATTEND, SCALE, ACTIVATE, TIMES = range(9)
HALT, GATHER, MERGE = range(9, 12)
_RELU, _GELU, _GELU_TANH, _SWISH, _TANH = range(5)
HEAD_WIDTHS = range(16, 129, 16)


class UnrecordableError(TypeError):
    """C has no step for something, which the message names."""


class Kept(NamedTuple):
    """The keys and values that the cache has for a layer: its own, or the source's."""

    layer: int
    of_source: bool

    def unbind(self, dim: int) -> tuple["Kept", "Kept"]:
        _require(dim == 1, "this split of keys and values")
        return self, self


class Mask(NamedTuple):
    of_source: bool


@dataclass
class Step:
    """As in program.c. `operands` are the weights and the bias."""

    kind: int
    source: "Symbol"
    result: "Symbol | None"
    other: "Symbol | None" = None
    option: int = 0
    operands: tuple[Any, ...] = ()
    number: float = 0.0
    gating: "Symbol | None" = None
    memory: Kept | None = None
    mask: Mask | None = None

    @property
    def inputs(self) -> set["Symbol | None"]:
        return {self.source, self.other, self.gating}


def _require(condition: object, what: str) -> None:
    if not condition:
        raise UnrecordableError(what)


def _plain(tensor: Tensor | None, *shape: int) -> Tensor | None:
    if tensor is not None:
        fits = tensor.is_cpu and tensor.dtype == torch.float32 and tensor.is_contiguous()
        _require(fits and tensor.shape == shape, "weights of this type or shape")
    return None if tensor is None else tensor.detach()


class Symbol:
    """Stands for (batch, time, width) states, or with a width of 0 for (batch, time) indices."""

    def __init__(self, steps: list[Step], width: int) -> None:
        self.steps, self.width = steps, width

    def times(self, product: Any) -> Any:
        _require(product.inputs == self.width, "a product of another width")
        return self.then(PRODUCT, product.outputs, operands=(product,))

    def rows_of(self, product: Any) -> Any:
        _require(not self.width, "looking up states")
        return self.then(LOOK_UP, product.inputs, option=product.outputs, operands=(product,))

    def flatten(self, start: int, end: int) -> "Symbol":
        _require((start, end) == (0, 1), "flattening other axes than batch and time")
        return self

    def view_as(self, other: "Symbol") -> "Symbol":
        _require(other.width == self.width, "a view of another width")
        return self

    def unflatten(self, dim: int, sizes: tuple[int, int, int]) -> "Heads":
        _, heads, width = sizes
        _require(dim == 2 and width in HEAD_WIDTHS, f"heads that are {width} wide")
        return Heads(self, 0, self.width // (heads * width), heads * width)

    def halt(self, exits: "Symbol", depth: int, linear: nn.Linear, threshold: float) -> None:
        """Lower `exits` to `depth` where the sigmoid of `linear` is above the threshold."""
        operands = _plain(linear.weight, 1, self.width), _plain(linear.bias, 1)
        self.steps.append(Step(HALT, self, None, exits, depth, operands, threshold))

    def gathered(self, exits: "Symbol", depth: int) -> "Symbol":
        """The rows that leave above `depth`. All steps up to the next merge run on these alone."""
        return self.then(GATHER, self.width, other=exits, option=depth)

    def merged(self, gathered: "Symbol") -> "Symbol":
        """With new states for the rows that were last gathered."""
        return self.then(MERGE, self.width, other=gathered)

    def square(self) -> "Symbol":
        return self * self

    def __mul__(self, factor: object) -> "Symbol":
        if isinstance(factor, Symbol) and factor.width == self.width:
            return self.then(TIMES, self.width, other=factor)
        _require(isinstance(factor, int | float), "multiplying by a tensor")
        return self.then(SCALE, self.width, number=factor)

    def __add__(self, other: object) -> "Symbol":
        return self._plus(other)

    def _plus(self, other: object, alpha: float = 1) -> "Symbol":
        """As `torch.add`."""
        if not isinstance(other, Symbol) or other.width != self.width:
            raise UnrecordableError("adding a tensor")
        if alpha == 1 and other._is_unfinished():
            return other._finished(other=self)
        return other.then(SCALE, self.width, other=self, number=alpha)

    def _relu(self, inplace: bool = False) -> "Symbol":
        return self._finished(option=1) if self._is_unfinished() else self._activated(_RELU)

    def _activated(self, function: int) -> "Symbol":
        return self.then(ACTIVATE, self.width, option=function)

    def _norm(
        self, shape: Any, weight: Any, bias: Any, eps: float | None, centre: bool
    ) -> "Symbol":
        _require(tuple(shape) == (self.width,), "a norm over other axes")
        operands = _plain(weight, self.width), _plain(bias, self.width)
        number = torch.finfo(torch.float32).eps if eps is None else eps
        return self.then(NORM, self.width, option=centre, operands=operands, number=number)

    def _embedded(self, table: Tensor, max_norm: float | None = None, **_: Any) -> "Symbol":
        _require(not self.width and max_norm is None, "this embedding")
        rows, width = table.shape
        return self.then(LOOK_UP_PLAIN, width, option=rows, operands=(_plain(table, rows, width),))

    @classmethod
    def __torch_function__(cls, function: Any, _: object, args: Any, kwargs: Any = None) -> Any:
        _require(function in _FUNCTIONS and isinstance(args[0], Symbol), function.__name__)
        return _FUNCTIONS[function](*args, **kwargs or {})

    def then(self, kind: int, width: int, **rest: Any) -> "Symbol":
        _require(self.width or kind in (LOOK_UP, LOOK_UP_PLAIN), "arithmetic on indices")
        result = Symbol(self.steps, width)
        self.steps.append(Step(kind, self, result, **rest))
        return result

    def _is_unfinished(self) -> bool:
        """Whether a product has just made this symbol, and has added nothing to it."""
        step = self.steps[-1] if self.steps else None
        return step is not None and step.result is self and step.kind == PRODUCT and not step.other

    def _finished(self, **changes: Any) -> "Symbol":
        """Have that product do more. The symbol itself is gone."""
        result = Symbol(self.steps, self.width)
        vars(self.steps[-1]).update(changes, result=result)
        return result


_FUNCTIONS: dict[Any, Any] = {
    torch.add: Symbol._plus,
    torch.tanh: lambda x: x._activated(_TANH),
    F.relu: Symbol._relu,
    F.gelu: lambda x, approximate="none": x._activated(
        _GELU if approximate == "none" else _GELU_TANH
    ),
    F.silu: lambda x, inplace=False: x._activated(_SWISH),
    F.layer_norm: lambda x, shape, weight, bias, eps: x._norm(shape, weight, bias, eps, True),
    F.rms_norm: lambda x, shape, weight, eps: x._norm(shape, weight, None, eps, False),
    F.embedding: Symbol._embedded,
}


@dataclass(frozen=True)
class Heads:
    """Some `count` parts of `width` columns of a symbol, as `Attention.split_heads` has them.

    C reads heads in place, so the views that PyTorch needs are no steps.

    Attributes:
        fed: what `mix_pairs` is to mix into these keys and values, where its gates look, and those.
    """

    symbol: Symbol
    first: int
    count: int
    width: int
    fed: tuple[Symbol, Symbol, Tensor] | None = None
    requires_grad = False

    def movedim(self, source: int, destination: int) -> "Heads":
        _require((source, destination) == (1, 3), "this order of heads")
        return self

    def narrow(self, dim: int, start: int, count: int) -> "Heads":
        _require(dim == 1 and start + count <= self.count and not self.fed, "this slice of heads")
        return replace(self, first=self.first + start, count=count)

    def unbind(self, dim: int) -> tuple["Heads", ...]:
        return tuple(self.narrow(dim, part, 1) for part in range(self.count))

    def store(self, memory: Kept) -> Kept:
        _require(self.count == 2, "storing other parts than keys and values")
        step = Step(STORE, self.symbol, None, option=self.first * self.width, memory=memory)
        if self.fed is not None:
            step.other, step.gating, gates = self.fed
            step.operands = (_plain(gates, *gates.shape),)
        self.symbol.steps.append(step)
        return memory

    def attend(self, keys: object, values: object, mask: object) -> Any:
        """With these as queries."""
        _require((self.first, self.count) == (0, 1) and isinstance(mask, Mask), "this attention")
        if isinstance(keys, Kept) and keys is values:
            return _Mixed(self.symbol.then(ATTEND, self.width, memory=keys, mask=mask))
        beside = replace(self, first=1), replace(self, first=2)
        _require((keys, values) == beside, "keys from elsewhere")
        return _Mixed(self.symbol.then(ATTEND, self.width, option=self.width, mask=mask))


class _Mixed(NamedTuple):
    """An attention's output, whose heads C has joined already."""

    symbol: Symbol

    def transpose(self, first: int, second: int) -> "_Mixed":
        _require((first, second) == (1, 2), "this order of heads")
        return self

    def flatten(self, start: int) -> Symbol:
        _require(start == 2, "this joining of heads")
        return self.symbol
