"""One stack on one teacher-forced batch, in which layers can be skipped and swapped."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.evaluation.teacher_forcing import Forced
from depthplug.losses.top import decoder_inputs
from depthplug.nn.context import Context, Source
from depthplug.nn.decoder import Decoder
from depthplug.nn.layers import Layer
from depthplug.nn.model import Model
from depthplug.nn.residuals import Residual, Stream
from depthplug.nn.residuals.base import Routing
from depthplug.search.scorers import log_probabilities

_CHUNK_SCORES, _LEAST_ROWS = 2**19, 64


class StackRun:
    """A *place* counts the layers of the stack's route from 0. The other stack runs as usual.

    Attributes:
        start: the stream below the first layer.
        targets: (tokens,), those that are predicted.
    """

    def __init__(self, model: Model, name: str, batch: Forced) -> None:
        inputs, target, *_ = batch
        self._stack = stack = model.stacks[name]
        self._encoder, self._top = model.parts
        self._residual, self._layers = stack.residual, cast(list[Layer], list(stack.layers))
        self._indices = [layer.index for layer in stack.route]
        self._inputs, self._asked = inputs, target.ne(stack.pad)
        self.depth, self.targets = stack.depth, target[self._asked]
        tokens = inputs["src_tokens"]
        if isinstance(stack, Decoder):
            source = None if self._encoder is None else self._encoder.encode_top(tokens)
            tokens = decoder_inputs(inputs)
            self.start, self._context = stack.start(tokens, source)
        else:
            assert self._encoder is not None
            self.start, mask = self._encoder.start(tokens)
            self._context = Context(mask)
        self._context = stack.with_position_bias(self._context, tokens)
        self._real = tokens.ne(stack.pad)

    def above(self, stream: Stream, depth: int) -> list[Stream]:
        """The streams after each layer above `depth`."""
        streams = []
        for place in range(depth, self.depth):
            layer = self._layers[self._indices[place]]
            stream = layer(self._closed_below(stream, place), self._residual, self._context)
            streams.append(stream)
        return streams

    def skip(self, stream: Stream, place: int) -> Stream:
        """The stream after a layer that is taken out."""
        sites = self._layers[self._indices[place]].sites
        return self._residual.skip(self._closed_below(stream, place), sites)

    def _closed_below(self, stream: Stream, place: int) -> Stream:
        passed = self._indices[place - 1] + 1 if place else 0
        for layer in self._layers[passed : self._indices[place]]:
            stream = self._residual.close(stream, layer.sites)
        return stream

    def with_swap(
        self, first: int, second: int, swapped: Callable[[int, int], Residual[Any]]
    ) -> "StackRun":
        """The run with two places exchanged. `swapped` is the design's method of that name."""
        run, one, other = copy.copy(self), self._indices[first], self._indices[second]
        run._residual, run._layers = swapped(one, other), list(self._layers)
        for old, new in (one, other), (other, one):
            run._layers[new] = self._layers[old].repeated_at(new)
        run._stack = copy.copy(self._stack)
        run._stack._modules = {**self._stack._modules, "residual": run._residual}
        return run

    def state(self, stream: Stream, depth: int) -> Tensor:
        """z[depth] of the real positions, (positions, features), in fp32."""
        passed = self._indices[depth - 1] + 1 if depth else 0
        return self._residual.state(stream, passed)[self._real].float()

    def predicting(self, stream: Stream, depth: int) -> Tensor:
        """The (tokens, width) inputs of the classifier, if the stack ends at `depth`."""
        states, top = self._stack.read_exit(stream, depth), self._top
        if not isinstance(top, Decoder):
            return top(states[self._asked])
        if not isinstance(self._stack, Decoder):
            assert self._context.mask is not None
            states = top.decode_top(
                decoder_inputs(self._inputs), Source(states, self._context.mask)
            )
        return states[self._asked]

    def log_probabilities(self, states: Tensor, depth: int) -> Tensor:
        """Of some rows of `predicting`, in fp32 or wider."""
        if not isinstance(top := self._top, Decoder):
            return log_probabilities(F.linear(states, self._stack.embed_tokens.weight))
        own = isinstance(self._stack, Decoder)
        return log_probabilities(top.classify_at(states, depth if own else top.depth))

    def chunks(self) -> list[slice]:
        """Of the tokens, so that a chunk's scores stay small."""
        stack = self._top if isinstance(self._top, Decoder) else self._stack
        rows = max(_CHUNK_SCORES // stack.embed_tokens.num_embeddings, _LEAST_ROWS)
        return [slice(start, start + rows) for start in range(0, len(self.targets), rows)]

    def loss(self, top: Stream) -> Tensor:
        """Summed over the tokens, from the stream after the last layer."""
        states, total = (
            self.predicting(top, self.depth),
            self.targets.new_zeros((), dtype=torch.float64),
        )
        for part in self.chunks():
            scores = self.log_probabilities(states[part], self.depth)
            total += F.nll_loss(scores, self.targets[part], reduction="sum")
        return total

    def routing(self) -> Routing | None:
        """Over all layers. One that is not selected writes nothing."""
        design, count = self._residual, self._residual.config.sublayers
        streams = [self.start]
        recorder = cast(Residual[Any], _Recorder(design, streams))
        closed = [layer for layer in self._layers if layer.index not in self._indices]
        for layer in self._layers:
            stream = streams[-1]
            if layer in closed:
                streams += [design.close(stream, layer.sites[: n + 1]) for n in range(count)]
            else:
                layer(stream, recorder, self._context)
        if (routing := design.routing(streams, self._real)) is not None:
            routing.weights[:, [site.index + 1 for one in closed for site in one.sites]] = 0
        return routing


class _Recorder:
    """Stands for a design, and keeps the stream after each sublayer."""

    def __init__(self, design: Residual[Any], streams: list[Stream]) -> None:
        def record(method: Callable[..., Stream], *args: Any) -> Stream:
            streams.append(method(*args))
            return streams[-1]

        self.around = partial(record, design.around)
        self.around_self_attention = partial(record, design.around_self_attention)
