"""The loss of a recurrent decoder, over the passes that stand in for its steps in training."""

import torch
from torch import Tensor

from depthplug.losses.cross_entropy import CrossEntropy, chunked_cross_entropy
from depthplug.nn.context import Source
from depthplug.nn.decoder import Decoder


def refinement_loss(
    decoder: Decoder,
    source: Source | None,
    tokens: Tensor,
    target: Tensor,
    *,
    subsets: int = 0,
    smoothing: float = 0.0,
) -> CrossEntropy:
    """Summed over the (batch, time) `target`, with a row of terms for each pass that counts.

    A plain decoder has one row. So has any outside training, which runs step by step.

    Args:
        subsets: S of interleaved training, or 0 for multi-refinement.
    """
    if not (decoder.training and decoder.config.is_recurrent):
        passes, weights = [decoder.decode_top(tokens, source)], [1.0]
    elif subsets:
        passes = decoder.recurrence.interleaved(tokens, source, subsets)
        weights = [1 / (subsets + 1), subsets / (subsets + 1)]
    else:
        passes = decoder.recurrence.trained_passes(tokens, source)
        weights = [1 / len(passes)] * len(passes)
    real, classifier = target.ne(decoder.pad), decoder.classifier(decoder.depth)
    wide = torch.promote_types(classifier.dtype, torch.float32)
    return chunked_cross_entropy(
        [states[real] for states in passes],
        classifier,
        target[real],
        classifier.new_tensor(weights, dtype=wide)[:, None],
        smoothing=smoothing,
    )
