"""One cell for each sentence, in the style of Dabre et al. 2020 (arXiv 2002.08614)."""

import torch
from torch import Tensor


def cell_probabilities(features: Tensor, weights: Tensor) -> Tensor:
    """One sigmoid for each cell: (batch, N, M).

    Args:
        features: (batch, width), the mean state after the first encoder layer.
        weights: (N, M, width + 1), with the bias last.
    """
    logits = torch.einsum("bw,nmw->bnm", features.to(weights.dtype), weights[:, :, :-1])
    return (logits + weights[:, :, -1]).sigmoid()


def cheapest_cells(probabilities: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """The (batch,) encoder and decoder depths of the cheapest cell above `threshold`.

    That is the one with the fewest decoder layers, then encoder layers. With none, it is (N, M).
    """
    encoder_layers = probabilities.size(1)
    above = (probabilities.transpose(1, 2).flatten(1) > threshold).to(torch.uint8)
    above[:, -1] = 1
    first = above.argmax(dim=1)
    return first % encoder_layers + 1, first // encoder_layers + 1
