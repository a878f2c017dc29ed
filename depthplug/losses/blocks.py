"""Teaching exit blocks what the frozen model predicts at full depth."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.kernels.training.products import linear
from depthplug.losses.exits import Batch, real_tokens
from depthplug.nn.blocks import own_layers, spread
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.residuals import Stream

TYPES = 4096
_SCOUTS = 256  # So many tokens of a batch get all their logits.


class BlockLosses(NamedTuple):
    """Each is (blocks,), summed over the tokens.

    Attributes:
        divergences: KL(full depth ‖ block), in nats.
        agreements: how often the two have the same likeliest token.
    """

    divergences: Tensor
    agreements: Tensor


def likely_types(decoder: Decoder, states: Tensor, targets: Tensor, count: int) -> Tensor:
    """(count,) types: the (tokens,) `targets`, and those that come nearest to winning somewhere.

    Two distributions that agree still do so on any subset. So the loss keeps its minimum, and the
    classifier no longer costs more than the block.
    """
    scouts = states[:: -(-len(states) // _SCOUTS)]
    logits = decoder.classify_at(scouts, decoder.config.layers)
    nearest = logits.sub_(logits.amax(dim=1, keepdim=True)).amax(dim=0).index_fill_(0, targets, 1)
    return nearest.topk(min(count, len(nearest)), sorted=False).indices


class _FullDepth:
    """What the frozen layers make of a batch, with the softmax over so many `types`.

    Attributes:
        streams: after each of the `kept` depths.
    """

    @torch.no_grad()
    def __init__(
        self, encoder: Encoder, decoder: Decoder, batch: Batch, types: int, kept: Iterable[int]
    ) -> None:
        self._decoder, self._real = decoder, real_tokens(decoder, batch)
        top, head = decoder.config.layers, decoder.output_projection
        source = encoder.encode_top(batch.src_tokens)
        stream, context = decoder.start(batch.prev_output_tokens, source)
        self.context, self.streams = decoder.biased(context, stream), {0: stream}
        for depth in sorted({*kept, top} - {0}):
            stream = decoder.run(stream, self.context, depth, max(self.streams))
            self.streams[depth] = stream
        states = self._read(stream, top)
        columns = likely_types(decoder, states, batch.target.flatten()[self._real], types)
        self._classifier = head.weight[columns], None if head.bias is None else head.bias[columns]
        scores = self._scores(states)
        self._chances, self._best = scores.exp(), scores.argmax(dim=1)
        self._entropy = -(self._chances * scores).sum()

    def _read(self, stream: Stream, depth: int) -> Tensor:
        return self._decoder.read_exit(stream, depth).flatten(0, 1).index_select(0, self._real)

    def _scores(self, states: Tensor) -> Tensor:
        wide = torch.promote_types(self._decoder.dtype, torch.float32)
        return linear(states, *self._classifier).log_softmax(dim=1, dtype=wide)

    def compare(self, stream: Stream, depth: int) -> tuple[Tensor, Tensor]:
        """One of each of `BlockLosses`, for the exit of `stream`."""
        scores = self._scores(self._read(stream, depth))
        agreement = scores.argmax(dim=1).eq(self._best).sum()
        return -(self._chances * scores).sum() - self._entropy, agreement


def block_losses(encoder: Encoder, decoder: Decoder, batch: Batch, types: int) -> BlockLosses:
    """With the softmax over so many `types`. The frozen layers run once, without a gradient."""
    shared = {depth: decoder.shared_layers(depth) for depth in decoder.config.exit_blocks}
    full = _FullDepth(encoder, decoder, batch, types, shared.values())
    found = [
        full.compare(decoder.view(depth).run(full.streams[low], full.context, depth, low), depth)
        for depth, low in shared.items()
    ]
    return BlockLosses(*(torch.stack(one) for one in zip(*found, strict=True)))


@torch.no_grad()
def best_copies(
    encoder: Encoder, decoder: Decoder, batch: Batch, depths: Sequence[int], most: int
) -> list[int]:
    """The layers, from 0, with which new blocks of `most` layers start nearest to full depth.

    One layer at a time is exchanged for as long as that helps. They come depth after depth.
    """
    top = decoder.config.layers
    shared = {depth: depth - own_layers(depth, most) for depth in depths}
    full = _FullDepth(encoder, decoder, batch, TYPES, shared.values())

    @cache
    def divergence(depth: int, copies: tuple[int, ...]) -> float:
        stream = full.streams[shared[depth]]
        for index in copies:
            stream = decoder.layers[index](stream, decoder.residual, full.context)
        return float(full.compare(stream, depth)[0])

    found: list[int] = []
    for depth, low in shared.items():
        best, last = tuple(spread(depth, most, top)), None
        while low and best != last:
            kept = (set(best) - {one} for one in best)
            near = [(*sorted({*x, new}),) for x in kept for new in range(low, top) if new not in x]
            best, last = min([best, *near], key=partial(divergence, depth)), best
        found += best
    return found
