"""Recording a function of states as steps that C runs in one call. See program.c."""

import ctypes
import struct
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.kernels import build
from depthplug.kernels.native import Product

_NORM, _PRODUCT, _STORE, _ATTEND, _SCALE = range(5)
_NONE, _STATES, _RESULT, _REMEMBERED = -1, -2, -3, -4
_HEAD, _STEP, _CALL = struct.Struct("5q"), struct.Struct("10qd"), struct.Struct("20q")


class UnrecordableError(TypeError):
    """The function does something that C has no step for."""


@dataclass
class _Step:
    kind: int
    source: "Symbol"
    result: "Symbol | None"
    addend: "Symbol | None" = None
    option: int = 0
    operands: tuple[Any, ...] = ()
    number: float = 0.0
    gating: "Symbol | None" = None

    @property
    def inputs(self) -> set["Symbol | None"]:
        return {self.source, self.addend, self.gating}


class Symbol:
    """Stands for (rows, width) states. What is done to it is noted, and not computed."""

    def __init__(self, steps: list[_Step], width: int) -> None:
        self._steps = steps
        self.width = width

    def times(self, product: object) -> "Symbol":
        if not isinstance(product, Product) or product.inputs != self.width:
            raise UnrecordableError
        return self._then(_PRODUCT, product.outputs, operands=(product,))

    def store(self, column: int) -> None:
        """Put the keys and values that start at `column` into the layer's own memory."""
        self._steps.append(_Step(_STORE, self, None, option=column))

    def store_mixed(self, column: int, fed: "Symbol", gating: "Symbol", gates: Tensor) -> None:
        """As `store`, after `mix_pairs` with `fed` and the logits of `gates` times `gating`."""
        gates = gates.detach()
        if not _is_vector(gates.flatten(), gates.numel()) or not gates.is_contiguous():
            raise UnrecordableError
        self._steps.append(_Step(_STORE, self, None, fed, column, (gates,), gating=gating))

    def attend(self, memory: int, width: int) -> "Symbol":
        """With the first `width` columns as queries."""
        return self._then(_ATTEND, width, option=memory)

    def flatten(self, start: int, end: int) -> "Symbol":
        if (start, end) != (0, 1):
            raise UnrecordableError
        return self

    def view_as(self, other: "Symbol") -> "Symbol":
        return self

    def __mul__(self, factor: object) -> "Symbol":
        if not isinstance(factor, int | float):
            raise UnrecordableError
        return self._then(_SCALE, self.width, number=factor)

    def __add__(self, other: object) -> "Symbol":
        return self._plus(other, 1)

    def _plus(self, other: object, alpha: float) -> "Symbol":
        """As `torch.add`."""
        if not isinstance(other, Symbol) or other.width != self.width:
            raise UnrecordableError
        if alpha == 1 and other._is_unfinished():
            return other._finished(addend=self)
        return other._then(_SCALE, self.width, addend=self, number=alpha)

    @classmethod
    def __torch_function__(cls, function: object, _: object, args: Any, kwargs: Any = None) -> Any:
        states = args[0]
        if function is torch.add and isinstance(states, Symbol):
            return states._plus(*args[1:], **{"alpha": 1, **(kwargs or {})})
        if function is F.relu:
            return states._finished(option=1)
        if function is F.layer_norm:
            operands = kwargs["weight"], kwargs["bias"]
            if all(_is_vector(one, states.width) for one in operands):
                owned = tuple(one.detach() for one in operands)
                return states._then(_NORM, states.width, operands=owned, number=kwargs["eps"])
        raise UnrecordableError

    def _then(self, kind: int, width: int, **rest: Any) -> "Symbol":
        result = Symbol(self._steps, width)
        self._steps.append(_Step(kind, self, result, **rest))
        return result

    def _is_unfinished(self) -> bool:
        """Whether a product has just made this symbol, and has added nothing to it."""
        step = self._steps[-1] if self._steps else None
        return (
            step is not None and step.result is self and step.kind == _PRODUCT and not step.addend
        )

    def _finished(self, **changes: Any) -> "Symbol":
        """Have that product do more. The symbol itself is gone."""
        if not self._is_unfinished():
            raise UnrecordableError
        result = Symbol(self._steps, self.width)
        vars(self._steps[-1]).update(changes, result=result)
        return result


_Places = dict[Symbol | None, int]


def _is_vector(tensor: Tensor | None, width: int) -> bool:
    if tensor is None:
        return False
    plain = tensor.is_cpu and tensor.dtype == torch.float32 and tensor.is_contiguous()
    return plain and tensor.shape == (width,)


class Program:
    """A function of (rows, `heads` × `head_width`) states and of a recurrent decoder's memory.

    Both have one shape, and it returns the like or nothing.
    """

    def __init__(self, function: Callable[[Any, Any], Any], heads: int, head_width: int) -> None:
        steps: list[_Step] = []
        states, remembered = (Symbol(steps, heads * head_width) for _ in range(2))
        try:
            result = function(states, remembered)
        except (AttributeError, TypeError) as error:  # A symbol lacks most of a tensor's methods.
            raise UnrecordableError from error
        last = steps[-1].result if steps else states
        if not steps or result is not last or (last is not None and last.width != states.width):
            raise UnrecordableError
        given = {result: _RESULT, None: _NONE, states: _STATES, remembered: _REMEMBERED}
        places, floats = _registers(steps, given)
        # C reads their memory for as long as this object lives.
        self._operands = [one for step in steps for one in step.operands]
        words = max((one.words for one in self._operands if isinstance(one, Product)), default=0)
        code = _HEAD.pack(len(steps), heads, head_width, floats, words + 2)
        for step in steps:
            weights, bias, *_ = *(one.data_ptr() for one in step.operands), 0, 0
            where = places[step.source], step.source.width, places[step.result], places[step.addend]
            gating = places[step.gating], step.operands[0].size(1) if step.gating else 0
            code += _STEP.pack(step.kind, *where, *gating, step.option, weights, bias, step.number)
        library = build.library()
        assert library is not None
        self._code, self._run = ctypes.create_string_buffer(code), library.run

    def __call__(self, *call: int) -> None:
        """Takes the words of program.c's `Call`, and checks none of them."""
        if self._run(self._code, _CALL.pack(*call)):
            raise MemoryError

    def __deepcopy__(self, _: object) -> "Program":
        return self


def _registers(steps: list[_Step], places: _Places) -> tuple[_Places, int]:
    """Each symbol's place, and the floats of scratch a row. A place is free after its last use."""
    last_use = {one: step for step in steps for one in step.inputs}
    free: dict[int, list[int]] = defaultdict(list)
    floats = 0
    for step in steps:
        if not step.inputs <= places.keys():
            raise UnrecordableError
        if (result := step.result) is not None and result not in places:
            if not free[result.width]:
                free[result.width].append(floats)
                floats += result.width
            places[result] = free[result.width].pop()
        for one in step.inputs:
            if one is not None and last_use[one] is step and places[one] >= 0:
                free[one.width].append(places[one])
    return places, floats
