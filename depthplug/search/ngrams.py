"""Forbidding repeated n-grams, in (sentences, hypotheses, types) log-probabilities."""

import torch
from torch import Tensor


def block_repeated_ngrams(
    scores: Tensor, written: Tensor, lengths: Tensor, size: int, types: Tensor | None
) -> None:
    """Forbid each token that would complete an n-gram for the second time.

    Args:
        written: (sentences, hypotheses, time), the start symbol included, as fairseq has it.
        lengths: (sentences, 1), the place of each one's newest tokens.
        types: those of the scores' columns, unless they are all in order.
    """
    if written.size(2) < size:
        return
    ngrams, lengths = written.unfold(2, size, 1), lengths[:, :, None]
    ends = torch.arange(size - 1, written.size(2), device=lengths.device)
    places = lengths + torch.arange(2 - size, 1, device=lengths.device)
    newest = written.take_along_dim(places.clamp(min=0), dim=2)
    repeats = (ngrams[..., :-1] == newest[:, :, None]).all(dim=3) & (ends <= lengths)
    penalties = torch.zeros_like(repeats, dtype=scores.dtype).masked_fill_(repeats, -torch.inf)
    columns = ngrams[..., -1].contiguous()
    if types is not None:
        ascending, order = types.sort()
        columns = order[torch.searchsorted(ascending, columns).clamp_(max=len(types) - 1)]
    scores.scatter_add_(2, columns, penalties)
