"""A layer's arithmetic as one call into C: on a CPU, what a CUDA graph is on a GPU.

The layer's own code is run once on symbols, so there is no second Transformer. Whatever cannot be
recorded, such as another activation or residual design, simply runs in PyTorch.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from depthplug.kernels import native
from depthplug.kernels.program import Program, Symbol, UnrecordableError
from depthplug.nn.attention import Attention, SelfAttention
from depthplug.nn.cache import DecoderCache, LayerCache, PassCache
from depthplug.nn.feedback import Memory
from depthplug.nn.layers import Context, Layer
from depthplug.nn.projection import Projection
from depthplug.nn.residuals import Residual, Stream

_OWN, _SOURCE = range(2)
_NO_MASK = (0,) * 4
_NO_MEMORY = (0,) * 7


class Replay:
    """The programs of one packed layer, each recorded when first needed."""

    def __init__(self) -> None:
        self._programs: dict[object, Program | None] = {}

    def forward(
        self, layer: Layer, stream: Stream, residual: Residual[Any], context: Context
    ) -> Tensor | None:
        """As `Layer.forward`, or None with nothing done."""
        if not _takes(layer, stream):
            return None
        rows, source, remembered = context.rows, context.source, context.memory
        if isinstance(context.cache, PassCache) or not _takes_memory(remembered, stream):
            return None
        sentences, time, _ = stream.shape
        count = sentences * time
        if rows is not None:
            sentences, time = len(context.mask), rows.shape[1]
        mask = native.mask_view(context.mask, sentences, time)
        hidden = _NO_MASK if source is None else native.mask_view(source.mask, sentences, time)
        if mask is None or hidden is None:
            return None
        program = self._program(
            (residual, rows is None, source is None, remembered and remembered.roles),
            layer,
            lambda stand_in, states, memory: stand_in.forward(
                states, residual, _with_symbol(context, memory)
            ),
        )
        if program is None:
            return None

        cache, shared = context.caches(layer.index)
        own, attention = cache or LayerCache(time), layer.self_attn
        if rows is None:
            own.reserve(stream, (sentences, 2, attention.heads, time, attention.head_width))
        elif len(rows.flat) != count or cache is None:
            raise RuntimeError("these are not the rows of a decoding step")
        memory = _memory(attention, own.target, own.used, context.mask, sentences)
        other: tuple[int, ...] = _NO_MEMORY
        if source is not None:
            pairs = layer.encoder_attn.source_pairs(source.states, shared or own)
            other = *_memory(attention, pairs, pairs.size(3), source.mask, sentences), *hidden
        stream = stream.contiguous()
        result = torch.empty_like(stream)
        places = 0 if rows is None else rows.flat.data_ptr()
        before = stream if remembered is None else remembered.states.contiguous()
        states = stream.data_ptr(), result.data_ptr(), before.data_ptr()
        program(*states, count, time, places, *memory, *mask, *other)
        return result

    def remember(
        self, layer: Layer, stream: Stream, residual: Residual[Any], cache: DecoderCache
    ) -> bool:
        """As `Layer.remember`, or False with nothing done."""
        program = _takes(layer, stream) and self._program(
            residual, layer, lambda stand_in, states, _: stand_in.remember(states, residual, cache)
        )
        if not program:
            return False
        own, attention, stream = cache.layers[layer.index], layer.self_attn, stream.contiguous()
        sentences, time, _ = stream.shape
        own.reserve(stream, (sentences, 2, attention.heads, time, attention.head_width))
        memory = _memory(attention, own.target, own.used, None, sentences)
        program(stream.data_ptr(), 0, 0, sentences * time, time, 0, *memory, *_NO_MASK, *_NO_MEMORY)
        return True

    def _program(
        self, key: object, layer: Layer, function: Callable[[Layer, Symbol, Symbol], Any]
    ) -> Program | None:
        if key not in self._programs:
            sizes = layer.self_attn.heads, layer.self_attn.head_width
            try:
                self._programs[key] = Program(partial(function, _stand_in(layer)), *sizes)
            except UnrecordableError:
                self._programs[key] = None
        return self._programs[key]


def _takes(layer: Layer, stream: Stream) -> bool:
    return (
        type(stream) is Tensor
        and not (torch.is_grad_enabled() or layer.training)
        and stream.is_cpu
        and stream.dtype == torch.float32
        and stream.shape[2:] == layer.sites[0].norm.normalized_shape
    )


def _takes_memory(memory: Memory | None, stream: Tensor) -> bool:
    if memory is None:
        return True
    states = memory.states
    same = (states.shape, states.dtype, states.device) == (
        stream.shape,
        stream.dtype,
        stream.device,
    )
    return same and isinstance(memory.roles, int)


def _memory(
    attention: Attention, pairs: Tensor | None, used: int, mask: Tensor | None, sentences: int
) -> tuple[int, int, int]:
    """The first words of program.c's `Memory`. C trusts them, so they are checked here."""
    if (
        pairs is None
        or pairs.shape != (sentences, 2, attention.heads, pairs.size(3), attention.head_width)
        or not (pairs.is_cpu and pairs.dtype == torch.float32 and pairs.is_contiguous())
        or (mask is not None and mask.size(3) != used)
    ):
        raise RuntimeError("the keys and values do not fit the states and their mask")
    return pairs.data_ptr(), pairs.size(3), used


def _times(projection: Projection, states: Symbol) -> Symbol:
    return states.times(getattr(projection.kernel, "whole", None))


_Fed = tuple[Symbol, Tensor]  # keys and values, and the gates' weights


class _RecordedMemory:
    """A `Memory` whose slots have one role."""

    def __init__(self, memory: Memory, states: Symbol) -> None:
        self._memory, self._states = memory, states

    def inject(self, layer: int, stream: Any) -> Any:
        gain = self._memory.part(layer).gain[self._memory.roles].item()
        return torch.add(stream, cast(Tensor, self._states), alpha=gain)

    def feed(self, layer: int) -> _Fed | None:
        if not (part := self._memory.part(layer)).feeds:
            return None
        return _times(part.project, self._states), part.gates[self._memory.roles]


def _with_symbol(context: Context, states: Symbol) -> Context:
    if context.memory is None:
        return context
    return replace(context, memory=cast(Memory, _RecordedMemory(context.memory, states)))


class _RecordedAttention:
    """C reads heads and slots in place, where `Attention` makes views of them."""

    def __init__(self, attention: Attention) -> None:
        self._attention = attention

    def __call__(self, states: Symbol, *rest: Any) -> Symbol:
        attention = self._attention
        if attention.head_width not in native.HEAD_WIDTHS:
            raise UnrecordableError
        if isinstance(attention, SelfAttention):
            mixed = self._own_queries(attention, states, *rest[2:]).attend(_OWN, states.width)
        else:
            mixed = _times(attention.project_queries, states).attend(_SOURCE, states.width)
        return _times(attention.project_output, mixed)

    @staticmethod
    def _own_queries(
        attention: SelfAttention, states: Symbol, rows: object, fed: _Fed | None = None
    ) -> Symbol:
        """Without `rows`, it also stores the keys and values."""
        if rows is not None:
            return _times(attention.project_queries, states)
        queries = _times(attention.project_all, states)
        if fed is None:
            queries.store(column=states.width)
        else:
            queries.store_mixed(states.width, fed[0], states, fed[1])
        return queries

    def remember(self, states: Symbol, cache: LayerCache) -> None:
        _times(self._attention.project_pairs, states).store(column=0)


def _stand_in(layer: Layer) -> Layer:
    """The layer, with parts that take symbols."""
    stand_in = copy.copy(layer)
    own = vars(stand_in)
    for name, part in (*layer.named_children(), *vars(layer).items()):
        if isinstance(part, Attention):
            own[name] = _RecordedAttention(part)
        elif isinstance(part, Projection):
            own[name] = partial(_times, part)
    stand_in.replay = None
    return stand_in
