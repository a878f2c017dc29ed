"""What a stack's code gets for its `Context` while it is run on symbols, and its walk to exits."""

from dataclasses import replace
from typing import Any, cast

import torch

from depthplug.kernels.symbols import Heads, Kept, Mask, Symbol
from depthplug.nn.decoder import Decoder
from depthplug.nn.feedback import Memory
from depthplug.nn.layers import Context, Source


def symbolic(context: Context, remembered: Symbol | None) -> Context:
    """`remembered` stands for the states of the context's memory."""
    parts: dict[str, Any] = {"mask": Mask(False)}
    if context.source is not None:
        parts["source"] = Source(cast(Any, None), cast(Any, Mask(True)))
    if context.cache is not None:
        parts["cache"] = _Cache()
    if context.rows is not None:
        parts["rows"] = _Rows()
    if context.memory is not None:
        parts["memory"] = _Memory(context.memory, remembered)
    return replace(context, **parts)


def to_exits(
    decoder: Decoder,
    stream: Any,
    exits: Symbol,
    context: Context,
    top: int,
    thresholds: tuple[float, ...],
) -> Symbol:
    """`ExitWalk.finish` on symbols. Every layer up to `top` stores the keys of all rows at once."""
    narrowed = replace(context, rows=cast(Any, _Rows()))
    states: Any = decoder.read_exit(stream, 1)
    for depth in range(1, top):
        if thresholds and thresholds[depth - 1] < 1:
            states.halt(exits, depth, cast(Any, decoder.halting).linear, thresholds[depth - 1])
        decoder.remember(stream, context, depth + 1)
        staying = decoder.run(stream.gathered(exits, depth), narrowed, depth + 1, depth)
        seen = decoder.read_exit(staying, depth + 1)
        if depth + 1 < top:
            stream = stream.merged(staying)
        states = states.merged(seen)
    return cast(Symbol, states)


class _LayerCache:
    def __init__(self, layer: int) -> None:
        self._own, self.source = Kept(layer, False), Kept(layer, True)

    def append(self, pairs: Heads) -> Kept:
        return pairs.store(self._own)

    def filled(self) -> Kept:
        return self._own


class _Cache:
    @property
    def layers(self) -> "_Cache":
        return self

    def __getitem__(self, layer: int) -> _LayerCache:
        return _LayerCache(layer)


class _Rows:
    """C finds each row's sentence itself."""

    def select(self, given: object) -> object:
        return given

    spread = gather = hiding = select


class _Memory:
    """A `Memory` whose slots have one role."""

    def __init__(self, memory: Memory, states: Any) -> None:
        self._memory, self._states = memory, states

    def inject(self, layer: int, stream: Any) -> Any:
        gain = self._memory.part(layer).gain[self._memory.roles].item()
        return torch.add(stream, self._states, alpha=gain)

    def feed(self, layer: int) -> Any:
        part = self._memory.part(layer)

        def mix(inputs: Symbol, own: Heads) -> Heads:
            fed: Any = part.project(self._states)
            return replace(own, fed=(fed, inputs, part.gates[self._memory.roles]))

        return mix if part.feeds else None
