"""Token and position tables, numbered and initialised as fairseq's are."""

import math

import torch
from torch import Tensor, nn


def embedding_table(rows: int, width: int, pad: int) -> nn.Embedding:
    """A learned table whose padding row is zero."""
    weight = torch.empty(rows, width).normal_(std=width**-0.5)
    weight[pad] = 0
    return nn.Embedding.from_pretrained(weight, freeze=False, padding_idx=pad)


def position_numbers(tokens: Tensor, pad: int) -> Tensor:
    """(batch, time) tokens to table rows: `pad` for padding, and `pad + 1`... for the others."""
    real = tokens.ne(pad)
    return real.cumsum(dim=1) * real + pad


class SinusoidalPositions(nn.Module):
    """Vaswani et al. 2017, section 3.5, with all sines before all cosines."""

    table: Tensor

    def __init__(self, rows: int, width: int, pad: int) -> None:
        super().__init__()
        half = width // 2
        rates = torch.exp(torch.arange(half) * -(math.log(10_000) / max(half - 1, 1)))
        angles = torch.arange(rows)[:, None] * rates
        table = torch.cat([angles.sin(), angles.cos(), torch.zeros(rows, width % 2)], dim=1)
        table[pad] = 0
        self.register_buffer("table", table, persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        """(...) table rows to (..., width)."""
        return nn.functional.embedding(positions, self.table)
