"""The encoder, at one depth, at several, or at a depth per sentence."""

from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.nn.context import Context, Source
from depthplug.nn.embeddings import position_numbers
from depthplug.nn.masks import padding_mask
from depthplug.nn.residuals import Stream
from depthplug.nn.rows import to_device
from depthplug.nn.stack import Depths, Stack


class Begun(NamedTuple):
    """The stream after the first layer, and the padding mask."""

    stream: Stream
    mask: Tensor


class Encoder(Stack):
    """Every method takes (batch, time) tokens, padded on either side."""

    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None) -> Source:
        """`encode_top`, under the names of fairseq's inputs."""
        return self.encode_top(src_tokens)

    def start(self, tokens: Tensor) -> tuple[Stream, Tensor]:
        """The stream below the first layer, and the padding mask."""
        stream = self.embed(tokens, position_numbers(tokens, self.pad))
        return stream, padding_mask(tokens, self.pad, self.dtype)

    def encode(self, tokens: Tensor, depths: list[int]) -> list[Source]:
        """The exits at some ascending depths."""
        stream, mask = self.start(tokens)
        return [Source(states, mask) for states in self.read_exits(stream, Context(mask), depths)]

    def encode_top(self, tokens: Tensor, gates: Tensor | None = None) -> Source:
        """The exit of its route, or of all layers under (batch, layers) `gates`."""
        stream, mask = self.start(tokens)
        return Source(self.read_top(stream, Context(mask, gates=gates)), mask)

    def encode_batch(self, tokens: Tensor) -> Source:
        """The exit of its route, for a search. It waits once, to learn if a mask is needed."""
        (batch, time), first = tokens.shape, self.pad + 1
        if padded := any(self.pad in row for row in tokens.tolist()):
            mask, positions = (
                padding_mask(tokens, self.pad, self.dtype),
                position_numbers(tokens, self.pad),
            )
        else:
            mask = self.version.new_zeros(batch, 1, 1, time)
            positions = to_device([range(first, first + time)], self.device)
        states = self.exit_of(tokens, positions, Context(mask if padded else None), self.depth)
        return Source(states, mask, padded)

    def encode_each(self, tokens: Tensor, depths: Depths) -> Source:
        """Each sentence's exit at its own depth. A sentence runs no higher layer.

        Each row of `depths` gives a copy of the batch, and they come one after the other.
        """
        return self.finish(self.begin(tokens), depths)

    def begin(self, tokens: Tensor) -> Begun:
        """Run the first layer, which every depth needs."""
        stream, mask = self.start(tokens)
        return Begun(self.run(stream, Context(mask), 1, 0), mask)

    def first_exit(self, begun: Begun) -> Source:
        return Source(self.read_exit(begun.stream, 1), begun.mask)

    def finish(self, begun: Begun, depths: Depths) -> Source:
        """The rest of `encode_each`, for depths that were chosen after the first layer."""
        stream, mask = begun
        states = self.read_each(stream, Context(mask), depths, 1)
        return Source(states.flatten(0, 1), torch.cat([mask] * len(depths)))
