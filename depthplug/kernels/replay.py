"""A stack's arithmetic as one call into C: on a CPU, what a CUDA graph is on a GPU.

The stack's own code is run once on symbols, so there is no second Transformer. Whatever cannot be
recorded, such as a residual design with several streams, runs in PyTorch on the same products.
"""

import copy
import ctypes
import logging
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from depthplug.kernels.attention import MOST_KEYS, MOST_QUERIES, mask_view
from depthplug.kernels.graphs import Graphs
from depthplug.kernels.products import Product
from depthplug.kernels.program import Program
from depthplug.kernels.recording import symbolic, to_exits
from depthplug.kernels.symbols import Symbol, UnrecordableError
from depthplug.nn.cache import DecoderCache
from depthplug.nn.layers import Context, Layer
from depthplug.nn.stack import Stack

logger = logging.getLogger(__name__)

_CALL_WORDS = 16  # of program.c's `Call`, before its memories


class Replay:
    """The programs of one packed stack, each recorded when first needed.

    Attributes:
        refusals: what C has no step for, and so has kept a method of the stack in PyTorch.
        graphs: what takes the programs' place on a GPU.
        guessers: what `packing.for_guesses` has made of the stack's layers and classifier.
    """

    def __init__(self) -> None:
        self._programs: dict[object, Program | None] = {}
        self.refusals: set[str] = set()
        self.graphs = Graphs()
        self.guessers: dict[object, Any] = {}

    def __deepcopy__(self, _: object) -> "Replay":
        return Replay()

    def __call__(
        self,
        stack: Stack,
        method: Callable[..., Any],
        inputs: tuple[Any, ...],
        context: Context,
        *rest: Hashable,
    ) -> Tensor | None:
        """As `method(stack, *inputs, context, *rest)`, or None with nothing done."""
        route, memory, source = stack.route, context.memory, context.source
        given = inputs if memory is None else (*inputs, memory.states)
        if not (_takes(stack, route, context) and all(type(one) is Tensor for one in given)):
            return None
        given = tuple(map(Tensor.contiguous, given))
        if (words := _input_words(given)) is None:
            return None
        if context.cache is None and source is not None:
            context = replace(context, cache=DecoderCache(inputs[0].size(1)))
        kinds = context.rows is None, context.cache is None, source is None, memory and memory.roles
        widths = words[1] > 1 and words[1], words[3] > 1 and words[3]
        key = method, rest, stack.residual, kinds, widths, context.offset, *route
        if key not in self._programs:
            self._programs[key] = self._record(stack, method, given, len(inputs), context, rest)
        if (program := self._programs[key]) is None:
            return None
        bindings = {} if context.cache is None else context.cache.bindings
        if program not in bindings:
            bindings[program] = _Binding(program, stack, context.cache)
        return cast(_Binding, bindings[program]).run(given[0], words, context)

    def to_exits(
        self, stack: Stack, stream: Any, exits: Tensor, context: Context, *rest: Hashable
    ) -> Tensor | None:
        """As `recording.to_exits`, which writes to the contiguous `exits`."""
        return self(stack, to_exits, (stream, exits), stack.biased(context, exits), *rest)

    def _record(
        self,
        stack: Stack,
        method: Callable[..., Any],
        given: tuple[Tensor, ...],
        count: int,
        context: Context,
        rest: tuple[Hashable, ...],
    ) -> Program | None:
        plain, config = copy.copy(stack), stack.config
        plain.replay = None

        def function(*symbols: Symbol) -> Any:
            return method(plain, *symbols[:count], symbolic(context, symbols[-1]), *rest)

        widths = [one.size(2) if one.dim() == 3 else 0 for one in given]
        try:
            return Program(function, widths, config.heads, config.head_width)
        except UnrecordableError as error:
            logger.debug("%s runs in PyTorch, as C has no step for: %s", method.__name__, error)
            self.refusals.add(str(error))
            return None


def _takes(stack: Stack, route: list[Layer], context: Context) -> bool:
    """A layer with a hook is called as usual, so that the hook is."""
    return (
        type(stack.table) is Product
        and not (stack.training or torch.is_grad_enabled())
        and stack.dtype is torch.float32
        and context.gates is None
        and (context.cache is None or type(context.cache) is DecoderCache)
        and (context.memory is None or isinstance(context.memory.roles, int))
        and not any(one._forward_pre_hooks or one._forward_hooks for one in route)
    )


def _input_words(inputs: tuple[Any, ...]) -> list[int] | None:
    """C's two `Input`s, of (batch, time, width) states or of indices that may be one for all."""
    words = [0] * 4
    for place, one in enumerate(inputs):
        shape, dtype = one.shape, one.dtype
        is_states = dtype is torch.float32 and len(shape) == 3 and shape[2] > 1
        if not (one.is_cpu and (is_states or (dtype is torch.int64 and len(shape) == 2))):
            return None
        stride = shape[2] if is_states else 1
        if shape[:2] != inputs[0].shape[:2]:
            if shape != (1, 1):
                return None
            stride = 0
        words[2 * place : 2 * place + 2] = one.data_ptr(), stride
    return words


class _Binding:
    """A program's call on one cache. A buffer is checked again only if it has changed."""

    def __init__(self, program: Program, stack: Stack, cache: DecoderCache | None) -> None:
        self._program, self._layers = program, {one.index: one for one in stack.route}
        self._heads = stack.config.heads, stack.config.head_width
        self._call = (ctypes.c_int64 * (_CALL_WORDS + 3 * len(program.memories)))()
        layers = {} if cache is None else cache.layers
        self._memories = [
            (one, layers[one.layer], one in program.stored) for one in program.memories
        ]
        self._own = next((layer for one, layer, _ in self._memories if not one.of_source), None)
        self._seen: list[Tensor | None] = [None] * len(program.memories)
        self._sentences = 0

    def run(self, first: Tensor, inputs: list[int], context: Context) -> Tensor | None:
        rows, mask, source = context.rows, context.mask, context.source
        sentences, time = shape = first.shape[:2]
        count, places = sentences * time, 0
        if rows is not None:
            if len(rows.flat) != count or self._program.stored or self._own is None:
                raise RuntimeError("these are not the rows of a decoding step")
            (sentences, time), places = rows.whole, rows.flat.data_ptr()
        slots = time if self._own is None else self._own.used + time * (rows is None)
        own = mask_view(mask, sentences, self._heads[0], time)
        hidden = mask_view(None if source is None else source.hiding, sentences, 1, time)
        length = 0 if source is None else source.mask.size(3)
        if own is None or hidden is None or time > MOST_QUERIES or max(slots, length) > MOST_KEYS:
            return None
        if not count or (mask is not None and mask.size(3) != slots):
            return None
        self._enter_memories(context, sentences, time, slots, length)
        width = self._program.width
        result = first.new_empty((*shape, width), dtype=torch.float32) if width else first
        self._call[:_CALL_WORDS] = [count, time, places, result.data_ptr(), *inputs, *own, *hidden]
        self._program(self._call)
        return result

    def _enter_memories(
        self, context: Context, sentences: int, time: int, slots: int, length: int
    ) -> None:
        (heads, width), call, seen = self._heads, self._call, self._seen
        shape, is_same = (sentences, 2, heads, time, width), sentences == self._sentences
        for place, (kept, layer, stored) in enumerate(self._memories):
            if stored:
                layer.reserve(_LIKE, shape)
            elif kept.of_source and layer.source is None:
                assert context.source is not None
                attention = self._layers[kept.layer].encoder_attn
                # What stays is allocated first, or each layer would leave a hole in the heap.
                whole = _LIKE.new_empty(sentences, 2, heads, length, width)
                layer.source = whole.copy_(attention.source_pairs(context.source.states, None))
            pairs, used = (layer.source, length) if kept.of_source else (layer.target, layer.used)
            at = _CALL_WORDS + 3 * place
            if not (is_same and pairs is seen[place]):
                if (
                    pairs is None
                    or pairs.shape != (sentences, 2, heads, pairs.size(3), width)
                    or not (pairs.is_cpu and pairs.dtype is torch.float32 and pairs.is_contiguous())
                ):
                    raise RuntimeError("the keys and values do not fit the states")
                seen[place], call[at], call[at + 1] = pairs, pairs.data_ptr(), pairs.size(3)
            if used > call[at + 1] or not (kept.of_source or used == slots):
                raise RuntimeError("the keys and values do not fit their mask")
            call[at + 2] = used
        self._sentences = sentences


_LIKE = torch.empty(0, dtype=torch.float32, device="cpu")
