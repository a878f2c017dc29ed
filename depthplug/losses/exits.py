"""What the losses share: a batch, and the cross-entropy of tokens at their exits."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.losses.cross_entropy import CrossEntropy, chunked_cross_entropy
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.layers import Source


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


def loss_constant(values: Sequence[object], decoder: Decoder, batch: Batch) -> Tensor:
    """Numbers as a tensor on the batch's device, in the dtype in which losses are summed."""
    dtype = torch.promote_types(decoder.dtype, torch.float32)
    return torch.tensor(values, dtype=dtype, device="cpu").to(
        batch.target.device, non_blocking=True
    )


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
