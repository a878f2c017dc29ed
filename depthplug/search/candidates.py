"""The best continuations of a beam, found without sorting the whole vocabulary."""

import torch
from torch import Tensor

from depthplug.kernels import native

_BLOCK = 64
# With fewer scores than this, the blocks' further operations cost more than they save.
_MIN_SCORES = 2**14


def best_candidates(scores: Tensor, totals: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `count` largest of `totals + scores` in each sentence, best first.

    On a CPU `topk` is several times slower per element than a maximum. The best `count` scores
    lie within the `count` blocks of largest maximum, so only those blocks are searched.

    Args:
        scores: (sentences, hypotheses, types).
        totals: (sentences, hypotheses).

    Returns:
        Their new totals, parent hypotheses and tokens, each (sentences, count).
    """
    if (by_c := native.best_candidates(scores, totals, count)) is not None:
        return by_c
    sentences, hypotheses, types = scores.shape
    few = scores.numel() < _MIN_SCORES or types < max(8 * count // hypotheses, 2) * _BLOCK
    if few and hypotheses == count == 1:
        best, tokens = scores.max(dim=2)
        return best + totals, torch.zeros_like(tokens), tokens
    if few:
        best, places = (scores + totals[:, :, None]).flatten(1).topk(count)
        return best, places // types, places % types

    whole = types // _BLOCK
    maxima = scores.narrow(2, 0, whole * _BLOCK).unflatten(2, (whole, _BLOCK)).amax(dim=3)
    if types % _BLOCK:
        rest = scores[:, :, whole * _BLOCK :].amax(dim=2, keepdim=True)
        maxima = torch.cat([maxima, rest], dim=2)
    blocks = maxima.size(2)
    chosen = (maxima + totals[:, :, None]).flatten(1).topk(count, sorted=False).indices

    parents = (chosen // blocks)[:, :, None]
    tokens = (chosen % blocks * _BLOCK)[:, :, None] + torch.arange(_BLOCK, device=scores.device)
    places = (parents * types + tokens.clamp(max=types - 1)).flatten(1)
    found = scores.flatten(1).gather(1, places).view(sentences, count, _BLOCK)
    found += totals[:, :, None].gather(1, parents)
    best, winners = found.masked_fill_(tokens >= types, -torch.inf).flatten(1).topk(count)
    places = places.gather(1, winners)
    return best, places // types, places % types
