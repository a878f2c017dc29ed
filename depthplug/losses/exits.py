"""What the losses share: a batch, and the cross-entropy of tokens at their exits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depthplug.kernels import graphs
from depthplug.losses.cross_entropy import CrossEntropy, chunked_cross_entropy
from depthplug.nn.context import Source
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.rows import constant


class Batch(NamedTuple):
    """Padded tokens: (batch, source time), (batch, time) and (batch, time)."""

    src_tokens: Tensor
    prev_output_tokens: Tensor
    target: Tensor


def full_source(encoder: Encoder | None, batch: Batch) -> Source | None:
    """The exit of all layers. A language model has no encoder."""
    return None if encoder is None else encoder.encode(batch.src_tokens, [len(encoder.layers)])[0]


def real_tokens(decoder: Decoder, batch: Batch) -> Tensor:
    """(tokens,), the places in the flattened target that are no padding."""
    return batch.target.flatten().ne(decoder.pad).nonzero()[:, 0]


class Targets(NamedTuple):
    """The target tokens that a loss classifies.

    A CPU leaves the padding out. A GPU keeps it, to be given the weight zero, since the number of
    the other tokens would have to be waited for and would change the shapes.

    Attributes:
        tokens: (tokens,).
        real: (tokens,), whether each is no padding.
        places: in the flattened target, or None for all.
    """

    tokens: Tensor
    real: Tensor
    places: Tensor | None

    @classmethod
    def of(cls, decoder: Decoder, batch: Batch) -> "Targets":
        places = None if graphs.is_gpu(batch.target) else real_tokens(decoder, batch)
        tokens = batch.target.flatten() if places is None else batch.target.flatten()[places]
        return cls(tokens, tokens.ne(decoder.pad), places)

    def pick(self, values: Tensor, axis: int = 0) -> Tensor:
        """(..., batch, time, ...) to (..., tokens, ...). The batch is the given `axis`."""
        flat = values.flatten(axis, axis + 1)
        return flat if self.places is None else flat.index_select(axis, self.places)


def loss_constant(values: Sequence[Any], decoder: Decoder, batch: Batch) -> Tensor:
    """Numbers or rows of them, on the batch's device and in the dtype of the losses' sums."""
    frozen = tuple(tuple(one) if isinstance(one, Sequence) else one for one in values)
    return constant(frozen, batch.target.device, torch.promote_types(decoder.dtype, torch.float32))


def exit_cross_entropy(
    decoder: Decoder,
    states: Sequence[Tensor],
    exits: Tensor,
    targets: Tensor,
    weights: Tensor,
    *,
    smoothing: float,
    chunk_rows: int | None,
) -> CrossEntropy:
    """`chunked_cross_entropy`, with each state under the classifier of its exit.

    Args:
        exits: like `weights`, anything that broadcasts to (len(states), tokens).
    """

    def at(depth: int, states: Sequence[Tensor], targets: Tensor, weights: Tensor) -> CrossEntropy:
        classifier = decoder.classifier(depth)
        return chunked_cross_entropy(
            states, classifier, targets, weights, smoothing=smoothing, chunk_rows=chunk_rows
        )

    if not decoder.config.untied_exits:
        return at(decoder.config.layers, states, targets, weights)

    shape = len(states), len(targets)
    rows = torch.cat(list(states))
    exits, targets, weights = (one.expand(shape).flatten() for one in (exits, targets, weights))
    # A classifier with no row is called too, as DistributedDataParallel waits for its gradient.
    groups = [exits.eq(depth).nonzero()[:, 0] for depth in range(1, decoder.config.layers + 1)]
    totals, *terms = zip(
        *(
            at(depth, [rows.index_select(0, group)], targets[group], weights[group])
            for depth, group in enumerate(groups, 1)
        ),
        strict=True,
    )
    order = torch.cat(groups).argsort()
    return CrossEntropy(
        torch.stack(totals).sum(), *(torch.cat(one, dim=1)[0, order].view(shape) for one in terms)
    )
