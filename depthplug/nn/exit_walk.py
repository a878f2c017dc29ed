"""Decoding steps in which each hypothesis stops at a depth of its own."""

from dataclasses import replace

import torch
from torch import Tensor

from depthplug.nn.cache import DecoderCache
from depthplug.nn.decoder import Decoder
from depthplug.nn.layers import Context, Source
from depthplug.nn.residuals import Stream
from depthplug.nn.rows import Rows, sent


class ExitWalk:
    """Takes the hypotheses up the decoder, layer by layer, while fewer and fewer stay.

    A token that has left still owes every higher layer the keys and values of its last state
    (Elbayad et al. 2020, section 2.2). They are made only when that layer next runs, for all the
    steps that it missed in one product. A layer that never runs costs nothing.

    Attributes:
        depth: how many layers the staying hypotheses have passed in this step.
        rows: their places in the flattened (sentences, hypotheses), or None while all stay.
    """

    def __init__(self, decoder: Decoder, source: Source, cache: DecoderCache, top: int) -> None:
        """No hypothesis will go above the depth `top`."""
        self._decoder = decoder
        self._residual = decoder.residual
        self._source = source
        self._cache = cache
        # Of the latest steps, each hypothesis's last state; and how many steps each layer lacks.
        self._streams: list[Stream] = []
        self._behind = [0] * top
        self.depth = 0
        self.rows: Tensor | None = None

    def start(self, tokens: Tensor) -> None:
        """Begin a step with the (sentences, hypotheses) newest tokens, and run the first layer."""
        stream, self._context = self._decoder.start_step(tokens, self._source, self._cache)
        self._shape = tokens.size(0), tokens.size(1)
        self._staying: Stream = None
        self._streams = [*self._streams[len(self._streams) - max(self._behind) :], stream]
        self._behind = [0, *(steps + 1 for steps in self._behind[1:])]
        self.depth, self.rows = 1, None

    def finish(
        self, exits: Tensor | None, thresholds: tuple[float, ...]
    ) -> tuple[Tensor, Tensor] | None:
        """The rest of the step as one call of the kernels, or None with nothing done.

        Args:
            exits: (rows,), the latest at which each may leave. The default is the top.
            thresholds: none, or those of the geometric classifier, by which it may leave sooner.

        Returns:
            The (rows, width) exit states, and the (rows,) exits.
        """
        decoder, top, shape = self._decoder, len(self._behind), self._shape
        if decoder.replay is None or decoder.device.type != "cpu" or max(self._behind) != 1:
            return None
        exits = torch.full(shape, top, device="cpu") if exits is None else exits.clamp(1, top)
        rest = exits.view(shape), self._context, top, thresholds
        if (states := decoder.replay.to_exits(decoder, self._streams[-1], *rest)) is None:
            return None
        self._streams, self._behind = [], [0] * top
        return states.flatten(0, 1), exits.flatten()

    def read(self) -> Tensor:
        """The (rows, width) exit states of the staying hypotheses."""
        stream = self._streams[-1] if self.rows is None else self._staying
        return self._decoder.read_exit(stream, self.depth).flatten(0, 1)

    def keep(self, staying: list[int]) -> None:
        """Let all leave but some ascending places among the hypotheses that have stayed so far."""
        if self.rows is None:
            self._places = staying
            self._staying = self._residual.combine(_as_rows, self._streams[-1])
        else:
            self._places = [self._places[one] for one in staying]
        rows = Rows.among(self._places, self._shape, self._decoder.device)
        chosen = rows.flat if self.rows is None else sent(staying, self._decoder.device)
        self.rows, self._staying = rows.flat, self._residual.select(self._staying, chosen)
        self._context = replace(self._context, rows=rows)

    def climb(self) -> None:
        """Run the next layer on the staying hypotheses."""
        decoder, residual, rows, below = self._decoder, self._residual, self.rows, self.depth
        # When all stay, the layer makes this step's keys together with its queries.
        missed = self._streams[-self._behind[below] : -1 if rows is None else None]
        if missed:
            stream = missed[0] if len(missed) == 1 else residual.combine(_join_steps, *missed)
            decoder.remember(stream, Context(None, cache=self._cache), below + 1)
        self._behind[below] = 0
        self.depth += 1
        if rows is None:
            self._streams[-1] = decoder.run(self._streams[-1], self._context, self.depth, below)
            return

        def update(everyone: Tensor, staying: Tensor) -> Tensor:
            return _as_rows(everyone).index_copy(0, rows, staying).view_as(everyone)

        self._staying = decoder.run(self._staying, self._context, self.depth, below)
        if self.depth < len(self._behind):
            self._streams[-1] = residual.combine(update, self._streams[-1], self._staying)

    def reorder(self, sentences: Tensor | None, parents: Tensor | None) -> None:
        """Follow the search, as `DecoderCache.reorder` does."""
        if sentences is not None:
            self._source = self._source.select(sentences)
            self._streams = [self._residual.select(one, sentences) for one in self._streams]
        self._cache.reorder(sentences=sentences, parents=parents)


def _as_rows(states: Tensor) -> Tensor:
    return states.reshape(-1, 1, states.size(2))


def _join_steps(*steps: Tensor) -> Tensor:
    return torch.cat(steps, dim=1)
