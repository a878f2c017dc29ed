"""A function of a stack as one call into C: on a CPU, what a CUDA graph is on a GPU."""

import copy
import logging
from array import array
from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import is_
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depthplug.kernels.program import Program
from depthplug.kernels.recorder import Recorder
from depthplug.kernels.symbols import Indices, Symbol
from depthplug.kernels.views import NOTHING, mask_view, view_of
from depthplug.nn.context import Context
from depthplug.nn.ops import using
from depthplug.nn.stack import Stack
from depthplug.nn.step import Step

logger = logging.getLogger(__name__)

MOST_KEYS = 4096
MOST_QUERIES = 256  # Our attention takes one query at a time, and PyTorch's whole blocks.
_View = tuple[int, ...] | None


class _Recorded(NamedTuple):
    """A program, and the symbols of its function's `result`.

    A call points to the `inputs`, then to the `new` ones among the results, then to the `memories`.
    """

    program: Program
    result: Any
    inputs: list[Symbol]
    new: list[Symbol]
    memories: list[tuple[int, int | None]]


class _Call(NamedTuple):
    """It can be repeated on the same `tensors`. Its `words` point into all that it has `kept`."""

    tensors: list[Any]
    program: Program
    words: bytes
    result: Any
    kept: list[Any]


class Calls:
    """The `Programs` of one packed stack, each recorded when first needed.

    Attributes:
        refusals: what has kept a function in PyTorch, on the same products.
    """

    def __init__(self) -> None:
        self._recorded: dict[Hashable, _Recorded | None] = {}
        self.refusals: set[str] = set()

    def __deepcopy__(self, _: object) -> "Calls":
        return Calls()

    def run(
        self,
        stack: Stack,
        function: Callable[..., Any],
        inputs: Sequence[Any],
        context: Context,
        constants: tuple[Hashable, ...],
    ) -> Any:
        step, rows = context.cache, context.rows
        key = function, constants, context.loop, context.thought, rows and rows.depth
        tensors = [*_leaves(inputs), *([] if rows is None else [rows.exits])]
        if type(step) is Step:
            calls, given = step.places.calls, [*tensors, step.cache.own, step.cache.source]
            call = calls.get(known := (key, stack, step.cache))
            if (
                call is None
                or len(given) != len(call.tensors)
                or not all(map(is_, given, call.tensors))
            ):
                call = calls[known] = self._call(stack, key, inputs, tensors, context, given)
        else:
            call = None if step else self._call(stack, key, inputs, tensors, context, [])
        if call is None:
            return NotImplemented
        call.program(call.words)
        return call.result

    def _call(
        self,
        stack: Stack,
        key: tuple[Any, ...],
        inputs: Sequence[Any],
        tensors: list[Any],
        context: Context,
        given: list[Tensor],
    ) -> _Call | None:
        is_plain = context.gates is None and context.memory is None and context.watch is None
        if stack.training or torch.is_grad_enabled() or not is_plain or context.has_position_bias:
            return None
        if any(one._forward_pre_hooks or one._forward_hooks for one in stack.route):
            return self._refuse(stack, "a hook on a layer")
        if not all(type(one) is Tensor for one in tensors):
            return self._refuse(stack, "a stream that is no tensor or tuple of them")
        form = _mapped(lambda one: one.size(2) if one.dim() == 3 else 0, tuple(inputs))
        if (whole := (key, form, context.cache is None, stack.signature)) not in self._recorded:
            self._recorded[whole] = self._record(stack, key, form, context)
        recorded = self._recorded[whole]
        return recorded and _bind(recorded, stack, tensors, context, given)

    def _record(
        self, stack: Stack, key: tuple[Any, ...], form: Any, context: Context
    ) -> _Recorded | None:
        (function, constants, loop, thought, depth), plain = key, copy.copy(stack)
        plain.programs, heads, inputs = None, stack.route[0].self_attn.heads, list[Symbol]()
        recorder = Recorder(heads, stack.relative, is_cached=context.cache is not None)

        def stand_in(width: int) -> Symbol | Indices:
            inputs.append(Symbol(recorder.code, width))
            return inputs[-1] if width else Indices(inputs[-1])

        given, rows = _mapped(stand_in, form), depth and recorder.staying(stand_in(1), depth)
        context = Context(cache=recorder, rows=rows, loop=loop, thought=thought)
        try:
            with using(recorder):
                result = function(plain, *given, context, *constants)
        except Exception as error:  # A symbol is not much of a tensor. A true fault comes again.
            return self._refuse(stack, getattr(error, "name", None) or str(error).split("(")[0])
        new = [one for one in dict.fromkeys(_leaves([result])) if one not in inputs]
        program = Program(recorder.code, [*inputs, *new, *recorder.memories.values()], heads)
        return _Recorded(program, result, inputs, new, list(recorder.memories))

    def _refuse(self, stack: Stack, reason: str) -> Any:
        if not self.refusals:
            name = "decoder" if stack.is_causal else "encoder"
            logger.warning("the %s runs more slowly, as the C kernels do not take %s", name, reason)
        self.refusals.add(reason)


def _bind(
    recorded: _Recorded, stack: Stack, tensors: list[Tensor], context: Context, given: list[Any]
) -> _Call | None:
    """None if C cannot take tensors of these sizes or types."""
    shape = sentences, time = tensors[0].shape[:2]
    known, views, made = dict[Symbol, Tensor](), list[_View](), list[Tensor | None]()
    for symbol, one in zip(recorded.inputs, tensors, strict=True):
        known[symbol] = one = one.contiguous() if symbol.width else one
        views.append(_states(one, shape) if symbol.width else view_of(one, torch.int64, *shape))
    for symbol in recorded.new:
        known[symbol] = tensors[0].new_empty(*shape, symbol.width, dtype=torch.float32)
        views.append(_states(known[symbol], shape))
    if isinstance(context.cache, Step):
        head, memories = _in_cache(context.cache, recorded, sentences, time)
    else:
        layers, source = {one.index: one for one in stack.route}, context.source
        made = [
            context.source_keys(index, layers[index].encoder_attn.project_pairs).pairs
            for index, _ in recorded.memories
        ]
        length = 0 if source is None else source.mask.size(3)
        hidden = mask_view(source.mask if source else None, length, sentences, 1, time)
        own = mask_view(context.mask, time, sentences, 1, time)
        sizes = (0, sentences, 0, 1, 1, length, 0) if length <= MOST_KEYS else None
        head = [sizes, NOTHING, NOTHING, own, hidden]
        memories = [one if one is None else _states(one, (sentences, length)) for one in made]
    words = [shape, *head, *views, *memories]
    if None in words or not (sentences and 0 < time <= MOST_QUERIES):
        return None
    encoded = array("q", [word for some in words for word in some or ()]).tobytes()
    result = _mapped(known.__getitem__, recorded.result)
    return _Call(given, recorded.program, encoded, result, [*known.values(), *made])


def _in_cache(
    step: Step, recorded: _Recorded, sentences: int, time: int
) -> tuple[list[_View], list[_View]]:
    """The words of a `Call` up to its tensors, and its memories."""
    cache, places = step.cache, step.places
    own, source, rows, history = cache.own, cache.source, places.rows, places.history
    count, length, room, homes = cache.rows, source.size(2), cache.room, 0
    if rows is not None and rows.dtype is torch.int64 and rows.is_cpu and rows.is_contiguous():
        homes = rows.data_ptr()
    if sentences != (len(rows) if homes and rows is not None else count) or (
        history is not None and time > cache.beam
    ):
        raise RuntimeError("the states do not fit the cache")
    room = room if history is None else min(room, history.size(2))
    halves = own.dtype is torch.float16
    fits = (halves or own.dtype is torch.float32) and max(
        room * cache.per_token, length
    ) <= MOST_KEYS
    head = [
        (homes, count, room, cache.beam, cache.per_token, length, halves) if fits else None,
        view_of(places.positions, torch.int64, sentences, time),
        NOTHING if history is None else view_of(history, torch.int64, count, cache.beam),
        NOTHING,
        mask_view(cache.mask, length, count, 1, 1),
    ]
    owns, sources = ((x.data_ptr(), x.stride(), x.element_size()) for x in (own, source))

    def plane(number: int, start: int, strides: Sequence[int], size: int) -> _View:
        return start + number * strides[0] * size, strides[1] * size // 4, 0, strides[2] * size // 4

    return head, [
        plane(cache.source_planes[layer], *sources)
        if loop is None
        else plane(cache.planes[layer, loop], *owns)
        for layer, loop in recorded.memories
    ]


def _states(one: Tensor, shape: Sequence[int]) -> _View:
    """Of contiguous ones."""
    fits = one.dtype is torch.float32 and one.is_cpu and one.shape[:2] == shape
    return (one.data_ptr(), shape[1] * one.size(2), 0, one.size(2)) if fits else None


def _leaves(nested: Sequence[Any]) -> Iterator[Any]:
    for one in nested:
        if type(one) is tuple:
            yield from _leaves(one)
        elif one is not None:
            yield one


def _mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    if type(nested) is tuple:
        return tuple(_mapped(function, one) for one in nested)
    return None if nested is None else function(nested)
