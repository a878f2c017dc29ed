"""Recorded instructions as the structure that csrc/program.c runs in one call."""

import ctypes
import struct
from collections import Counter, defaultdict
from collections.abc import Sequence

from depthplug.kernels import native
from depthplug.kernels.recorder import RELU
from depthplug.kernels.symbols import Instruction, Kind, Symbol
from depthplug.nn.heads import Heads

_NONE, _FIRST_TENSOR = -1, -2
_HEAD, _INSTRUCTION = struct.Struct("7q"), struct.Struct("14qd")


class Program:
    """The `tensors` are the symbols that a call points to, in its order. Others lie in scratch."""

    def __init__(self, code: list[Instruction], tensors: Sequence[Symbol], heads: Heads) -> None:
        code = _fused(code, tensors)
        places, floats = _registers(code, tensors)
        products = [one.weights for one in code if one.kind == Kind.PRODUCT]
        most_words = max((one.words for one in products), default=0)
        words = most_words, sum(one.words * one.outputs for one in products)
        encoded = [_HEAD.pack(len(code), heads.number, heads.group, heads.width, floats, *words)]
        self._kept: list[object] = [code]  # C reads these while this object lives.
        for one in code:
            listed = (ctypes.c_int64 * len(one.listed))(*map(places.__getitem__, one.listed))
            self._kept.append(listed)
            other = _NONE if one.other is None else places[one.other]
            where = (
                places[one.source],
                one.source.width,
                places[one.result],
                one.result.width,
                other,
            )
            options = (*one.options, 0, 0, 0, 0)[:4]
            weights, bias = (0 if x is None else x.data_ptr() for x in (one.weights, one.bias))
            rest = len(listed), ctypes.addressof(listed), weights, bias, one.number
            encoded.append(_INSTRUCTION.pack(one.kind, *where, *options, *rest))
        self._code, self._run = (
            ctypes.create_string_buffer(b"".join(encoded)),
            native.required().run,
        )

    def __call__(self, call: bytes) -> None:
        """Takes program.c's `Call`, whose pointers and sizes nothing checks again."""
        if status := self._run(self._code, call):
            raise MemoryError if status == 1 else IndexError("an index is outside its table")


def _fused(code: list[Instruction], tensors: Sequence[Symbol]) -> list[Instruction]:
    """A product also does a ReLU or a sum that follows it, if nothing else reads its result."""
    uses, fused = Counter([*tensors, *(x for one in code for x in one.inputs)]), code[:1]
    for one in code[1:]:
        last = fused[-1]
        is_free = last.kind == Kind.PRODUCT and last.other is None and uses[last.result] == 1
        if not (is_free and one.source is last.result):
            fused.append(one)
        elif one.kind == Kind.ACTIVATE and one.options == (RELU,):
            last.result, last.options = one.result, (True,)
        elif one.kind == Kind.SCALE and one.other is not None:
            last.result, last.other = one.result, one.other
        else:
            fused.append(one)
    return fused


def _registers(code: list[Instruction], tensors: Sequence[Symbol]) -> tuple[dict[Symbol, int], int]:
    """Each symbol's place, and the floats of scratch a row. A place is free after its last use."""
    places = {one: _FIRST_TENSOR - place for place, one in enumerate(tensors)}
    last_use = {one: instruction for instruction in code for one in instruction.inputs}
    free: dict[int, list[int]] = defaultdict(list)
    floats = 0
    for instruction in code:
        if (result := instruction.result) not in places:
            if not free[result.width]:
                free[result.width].append(floats)
                floats += result.width + -result.width % 16  # Rows start on cache lines.
            places[result] = free[result.width].pop()
        for one in dict.fromkeys(instruction.inputs):
            if last_use[one] is instruction and places[one] >= 0:
                free[one.width].append(places[one])
    return places, floats
