"""The exits that halting classifiers learn to predict: Elbayad et al. 2020, section 3.

Scores are (batch, time, exits), and zero at padding. Exits count from 1.
"""

import torch
from torch import Tensor

# Wider than the rounding of 1 - 5 × 0.2, which must tie with 0.
_TIE = 1e-5


def best_exit(scores: Tensor, penalty: float) -> Tensor:
    """argmax_n score[n] - λ n over the last axis. Ties go to the lowest exit."""
    values = scores - penalty * torch.arange(scores.size(-1), device=scores.device)
    best = values >= values.amax(dim=-1, keepdim=True) - _TIE
    return best.to(torch.uint8).argmax(dim=-1) + 1


def sequence_oracle(scores: Tensor, penalty: float) -> Tensor:
    """Equations 9 and 10: (batch, 1), one exit for each sentence."""
    return best_exit(scores.sum(dim=1, keepdim=True), penalty)


def smooth(scores: Tensor, sigma: float) -> Tensor:
    """Σ_u exp(-(t - u)² / σ) score[u], which is not normalised. σ = 0 changes nothing."""
    if sigma == 0:
        return scores
    time = torch.arange(scores.size(1), device=scores.device, dtype=scores.dtype)
    with torch.autocast(scores.device.type, enabled=False):
        return torch.exp(-(time[:, None] - time).square() / sigma) @ scores


def token_oracle(scores: Tensor, penalty: float, sigma: float) -> Tensor:
    """Equations 14 to 17: (batch, time), one exit for each token."""
    return best_exit(smooth(scores, sigma), penalty)
