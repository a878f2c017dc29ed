"""Recorded steps as the structure that program.c runs in one call."""

import ctypes
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from depthplug.kernels import native
from depthplug.kernels.symbols import PRODUCT, STORE, Step, Symbol, UnrecordableError

_NONE, _RESULT, _FIRST_INPUT = -1, -2, -3
_HEAD, _STEP = struct.Struct("7q"), struct.Struct("12qd")

_Places = dict[Symbol | None, int]


class Program:
    """A function of up to two symbols, which returns a symbol or nothing.

    Attributes:
        width: of its result, or 0.
        memories: those that a call must list, in order.
        stored: those of them that it writes to.
    """

    def __init__(
        self, function: Callable[..., Any], widths: Sequence[int], heads: int, head_width: int
    ) -> None:
        steps: list[Step] = []
        inputs = [Symbol(steps, width) for width in widths]
        try:
            result = function(*inputs)
        except Exception as error:  # A symbol is not much of a tensor. A true fault comes again.
            raise UnrecordableError(getattr(error, "name", None) or str(error)) from error
        if not steps or result is not steps[-1].result:
            raise UnrecordableError("a result that is not that of the last step")
        given: _Places = {one: _FIRST_INPUT - place for place, one in enumerate(inputs)}
        places, floats = _registers(steps, {result: _RESULT, None: _NONE, **given})
        self.width = 0 if result is None else result.width
        self.memories = list(dict.fromkeys(one.memory for one in steps if one.memory is not None))
        self.stored = {one.memory for one in steps if one.kind == STORE}
        self._operands = [one.operands for one in steps]  # C reads them while this object lives.

        products = [one.operands[0] for one in steps if one.kind == PRODUCT]
        most_words = max((one.words for one in products), default=0)
        words = most_words, sum(one.words * one.outputs for one in products)
        code = _HEAD.pack(len(steps), heads, head_width, floats, self.width, *words)
        code += b"".join(self._encoded(one, places) for one in steps)
        self._code, self._run = ctypes.create_string_buffer(code), native.required().run

    def _encoded(self, step: Step, places: _Places) -> bytes:
        weights, bias, *_ = *(0 if one is None else one.data_ptr() for one in step.operands), 0, 0
        width = step.source.width or (step.result.width if step.result else 0)
        where = places[step.source], width, places[step.result], places[step.other]
        gating = places[step.gating], step.operands[0].size(1) if step.gating else 0
        memory = _NONE if step.memory is None else self.memories.index(step.memory)
        rest = step.option, memory, bool(step.mask and step.mask.of_source), weights, bias
        return _STEP.pack(step.kind, *where, *gating, *rest, step.number)

    def __call__(self, call: "ctypes.Array[ctypes.c_int64]") -> None:
        """Takes the words of program.c's `Call`, and checks none of them."""
        if status := self._run(self._code, call):
            raise MemoryError if status == 1 else IndexError("an index is outside its table")

    def __deepcopy__(self, _: object) -> "Program":
        return self


def _registers(steps: list[Step], places: _Places) -> tuple[_Places, int]:
    """Each symbol's place, and the floats of scratch a row. A place is free after its last use."""
    last_use = {one: step for step in steps for one in step.inputs}
    free: dict[int, list[int]] = defaultdict(list)
    floats = 0
    for step in steps:
        if not step.inputs <= places.keys():
            raise UnrecordableError("a second use of a product that has been added to")
        if (result := step.result) is not None and result not in places:
            if not free[result.width]:
                free[result.width].append(floats)
                floats += result.width
            places[result] = free[result.width].pop()
        for one in step.inputs:
            if one is not None and last_use[one] is step and places[one] >= 0:
                free[one.width].append(places[one])
    return places, floats
