"""Rules that forbid tokens. Each edits (sentences, hypotheses, types) log-probs in place."""

import torch
from torch import Tensor


def force_tokens(scores: Tensor, rows: Tensor, tokens: Tensor) -> None:
    """Leave the sentences `rows`, (forced,), no choice but their `tokens`, (forced,)."""
    kept = scores[rows, :, tokens]
    scores.index_fill_(0, rows, -torch.inf)
    scores[rows, :, tokens] = kept


def block_repeated_ngrams(scores: Tensor, history: Tensor, size: int) -> None:
    """Forbid each token that would complete an n-gram for the second time.

    Args:
        history: (sentences, hypotheses, time), the start symbol included, as fairseq has it.
    """
    time = history.size(2)
    if time < size:
        return
    ngrams = history.unfold(2, size, 1)
    repeats = (ngrams[..., :-1] == history[:, :, None, time - size + 1 :]).all(dim=3)
    penalties = torch.zeros_like(repeats, dtype=scores.dtype).masked_fill_(repeats, -torch.inf)
    scores.scatter_add_(2, ngrams[..., -1], penalties)
