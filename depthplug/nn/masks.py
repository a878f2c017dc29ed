"""Padding, and the additive attention masks that hide it."""

from collections.abc import Sequence

import torch
from torch import Tensor


def padded(
    rows: Sequence[Sequence[int]], pad: int, device: torch.device, *, left: bool = False
) -> Tensor:
    """Token indices as one (batch, time) tensor."""
    time = max(map(len, rows))
    fills = ([pad] * (time - len(row)) for row in rows)
    filled = [[*a, *b] if left else [*b, *a] for a, b in zip(fills, rows, strict=True)]
    return torch.tensor(filled, device=device)


def additive(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    """Minus infinity where `hidden` is true, zero elsewhere."""
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


def padding_mask(tokens: Tensor, pad: int, dtype: torch.dtype) -> Tensor:
    """(batch, time) tokens to a (batch, 1, 1, time) mask that hides the padding."""
    return additive(tokens.eq(pad), dtype)[:, None, None, :]


def causal_mask(tokens: Tensor, pad: int, dtype: torch.dtype) -> Tensor:
    """(batch, time) tokens to a (batch, 1, time, time) mask that hides the future and padding.

    A padding position sees itself, so that no softmax is empty under left padding.
    """
    time = torch.arange(tokens.size(1), device=tokens.device)
    query, key = time[:, None], time[None, :]
    hidden = (key > query) | (tokens.eq(pad)[:, None, :] & (key != query))
    return additive(hidden, dtype)[:, None]
