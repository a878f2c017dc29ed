"""Forbidding repeated n-grams, in (sentences, hypotheses, types) log-probabilities."""

import torch
from torch import Tensor


def block_repeated_ngrams(scores: Tensor, history: Tensor, step: Tensor, size: int) -> None:
    """Forbid each token that would complete an n-gram for the second time.

    Args:
        history: (sentences, hypotheses, time), the start symbol included, as fairseq has it.
        step: (1,), the place of its newest tokens.
    """
    if history.size(2) < size:
        return
    ngrams = history.unfold(2, size, 1)
    ends = torch.arange(size - 1, history.size(2), device=step.device)
    places = step + torch.arange(2 - size, 1, device=step.device)
    newest = history.index_select(2, places.clamp(min=0))
    repeats = (ngrams[..., :-1] == newest[:, :, None]).all(dim=3) & (ends <= step)
    penalties = torch.zeros_like(repeats, dtype=scores.dtype).masked_fill_(repeats, -torch.inf)
    scores.scatter_add_(2, ngrams[..., -1], penalties)
