"""Decoding steps in which each hypothesis stops at a depth of its own.

A token that has left still owes every higher layer the keys and values of its last state (Elbayad
et al. 2020, section 2.2). So a layer stores those of all hypotheses, and runs on those that stay.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from depthplug.nn.context import Context
from depthplug.nn.decoder import Decoder
from depthplug.nn.ops import ops
from depthplug.nn.residuals import Stream
from depthplug.nn.rows import Rows, where
from depthplug.nn.stack import compiled

Leave = Callable[[Tensor, Tensor, int, Rows | None], Tensor]
"""From the states, the exits so far, a depth and the rows that have reached it, to new exits."""


@dataclass(frozen=True)
class Halt:
    """A `Leave` by a halting classifier, with a threshold for each depth at which it is asked."""

    linear: nn.Linear | None = None
    thresholds: tuple[float, ...] = ()

    def __call__(self, states: Tensor, exits: Tensor, depth: int, _: Rows | None, /) -> Tensor:
        if self.linear is None or depth > len(self.thresholds) or self.thresholds[depth - 1] >= 1:
            return exits
        return ops().halt(exits, depth, states, self.linear, self.thresholds[depth - 1])


def walk_to_exits(
    decoder: Decoder,
    tokens: Tensor,
    positions: Tensor,
    exits: Tensor,
    context: Context,
    top: int,
    leave: Leave,
    is_static: bool,
) -> tuple[Tensor, Tensor]:
    """The (sentences, hypotheses, width) states at their exits, and those exits.

    Args:
        exits: (sentences, hypotheses, 1), in fp32. They are the latest, and at most `top`.
        is_static: whether all hypotheses run every layer, as a graph needs. Those that have left
            then drop what it gives them.
    """
    stream, states = _first(decoder, tokens, positions, context)
    rows = None
    for depth in range(1, top):
        exits = leave(states, exits, depth, rows)
        if is_static:
            higher, seen = _climb(decoder, stream, states, context, depth)
            chosen = where(exits > depth)
            stream, states = decoder.residual.combine(chosen, higher, stream), chosen(seen, states)
            continue
        if (rows := ops().staying(exits, depth)) is not None and rows.is_empty:
            decoder.remember(stream, context, top, depth)
            return states, exits
        stream, states = _climb(decoder, stream, states, context._replace(rows=rows), depth)
    return states, leave(states, exits, top, rows)


halt_at_exits = compiled(walk_to_exits)
"""The same with a `Halt`, for which no step has to come back to Python between its layers."""


@compiled
def _first(
    decoder: Decoder, tokens: Tensor, positions: Tensor, context: Context
) -> tuple[Stream, Tensor]:
    stream = decoder.run(decoder.embed_step(tokens, positions), context, 1, 0)
    return stream, decoder.read_exit(stream, 1)


@compiled
def _climb(
    decoder: Decoder, stream: Stream, states: Tensor, context: Context, depth: int
) -> tuple[Stream, Tensor]:
    """Both after the next layer, which runs on the context's rows."""
    if (rows := context.rows) is None:
        stream = decoder.run(stream, context, depth + 1, depth)
        return stream, decoder.read_exit(stream, depth + 1)
    decoder.remember(stream, context._replace(rows=None), depth + 1, depth)
    staying = decoder.run(decoder.residual.combine(rows.take, stream), context, depth + 1, depth)
    seen = decoder.read_exit(staying, depth + 1)
    return decoder.residual.combine(rows.put, stream, staying), rows.put(states, seen)
