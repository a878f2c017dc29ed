"""Teaching exit blocks what the frozen model predicts at full depth."""

from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.kernels.training.products import linear
from depthplug.losses.exits import Batch, real_tokens
from depthplug.nn.blocks import trained_cells
from depthplug.nn.context import Context, Source
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.residuals import Stream
from depthplug.nn.stack import Stack

TYPES = 4096
MATCHING = 3.0
"""The weight of `BlockLosses.distances` beside the divergences."""
_SCOUTS = 256  # So many tokens of a batch get all their logits.


class BlockLosses(NamedTuple):
    """Each has a value for each of the `trained_cells`, summed over the target tokens.

    Attributes:
        divergences: KL(full depth ‖ block), in nats.
        nll: of the targets, in nats.
        distances: of both stacks' exits from full depth's, squared, as a share of those squared.
            They teach faster, and let any encoder block serve any decoder.
        agreements: how often the two have the same likeliest token.
    """

    divergences: Tensor
    nll: Tensor
    distances: Tensor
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


class _Walk:
    """What a stack's frozen layers make of a batch. Its blocks go on from their streams.

    Attributes:
        top: the (batch, time, width) exit.
    """

    @torch.no_grad()
    def __init__(self, stack: Stack, stream: Stream, context: Context) -> None:
        self._stack, self._context, self._streams = stack, context, {0: stream}
        top = stack.config.layers
        for depth in sorted({*map(stack.shared_layers, stack.config.exit_blocks), top} - {0}):
            stream = stack.run(stream, self._context, depth, max(self._streams))
            self._streams[depth] = stream
        self.top = stack.read_exit(stream, top)

    def exit_at(self, depth: int, source: Source | None = None) -> Tensor:
        """With another `source`, the shared layers run again."""
        low, context = self._stack.shared_layers(depth), self._context
        if source is not None:
            low, context = 0, context._replace(source=source)
        return self._stack.view(depth).exit_from(self._streams[low], context, depth, low)


def _distance(states: Tensor, wanted: Tensor, real: Tensor) -> Tensor:
    """Of (batch, time, width) states, at the (batch, time) `real` places."""
    wide = torch.promote_types(states.dtype, torch.float32)
    errors, sizes = (x.to(wide).square().sum(dim=2) * real for x in (states - wanted, wanted))
    return errors.sum() / sizes.sum()


class _Predictions:
    """Those of full depth's (batch, time, width) exit, with the softmax over so many `types`."""

    @torch.no_grad()
    def __init__(self, decoder: Decoder, top: Tensor, batch: Batch, types: int) -> None:
        self._real, head = real_tokens(decoder, batch), decoder.output_projection
        states = top.flatten(0, 1).index_select(0, self._real)
        targets = batch.target.flatten()[self._real]
        columns = likely_types(decoder, states, targets, types)
        self._is_target = targets[:, None].eq(columns)
        self._classifier = head.weight[columns], None if head.bias is None else head.bias[columns]
        scores = self._scores(top)
        self._chances, self._best = scores.exp(), scores.argmax(dim=1)
        self._entropy = -(self._chances * scores).sum()

    def _scores(self, states: Tensor) -> Tensor:
        wide = torch.promote_types(states.dtype, torch.float32)
        states = states.flatten(0, 1).index_select(0, self._real)
        return linear(states, *self._classifier).log_softmax(dim=1, dtype=wide)

    def compare(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The divergence, the targets' loss and the agreement of another exit."""
        scores = self._scores(states)
        agreement = scores.argmax(dim=1).eq(self._best).sum()
        divergence = -(self._chances * scores).sum() - self._entropy
        return divergence, -(self._is_target * scores).sum(), agreement


def block_losses(encoder: Encoder, decoder: Decoder, batch: Batch, types: int) -> BlockLosses:
    """With the softmax over so many `types`. Full depth runs once, without a gradient."""
    with torch.no_grad():
        stream, mask = encoder.start(batch.src_tokens)
        read = _Walk(encoder, stream, Context(mask))
        written = _Walk(decoder, *decoder.start(batch.prev_output_tokens, Source(read.top, mask)))
    wanted = _Predictions(decoder, written.top, batch, types)
    sources = {depth: Source(read.exit_at(depth), mask) for depth in encoder.config.exit_blocks}
    real, found = batch.target.ne(decoder.pad), []
    for n, m in trained_cells(encoder.config, decoder.config):
        states = written.exit_at(m, source := sources.get(n))
        distance = _distance(states, written.top, real)
        if source is not None:
            distance = distance + _distance(
                source.states, read.top, batch.src_tokens.ne(encoder.pad)
            )
        divergence, nll, agreement = wanted.compare(states)
        found.append((divergence, nll, distance * real.sum(), agreement))
    return BlockLosses(*(torch.stack(one) for one in zip(*found, strict=True)))
