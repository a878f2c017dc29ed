"""Token and position tables, numbered and initialised as fairseq's are."""

import math

import torch
from torch import Tensor, nn

from depthplug.nn.ops import ops


class Embedding(nn.Embedding):
    def forward(self, indices: Tensor) -> Tensor:
        return ops().look_up(self.weight, indices, self.padding_idx)


def embedding_table(rows: int, width: int, pad: int, std: float = 0.0) -> nn.Embedding:
    """A learned table whose padding row is zero."""
    weight = torch.empty(rows, width).normal_(std=std or width**-0.5)
    weight[pad] = 0
    return Embedding.from_pretrained(weight, freeze=False, padding_idx=pad)


def position_numbers(tokens: Tensor, pad: int) -> Tensor:
    """(batch, time) tokens to table rows: `pad` for padding, and `pad + 1`... for the others."""
    real = tokens.ne(pad)
    return real.cumsum(dim=1) * real + pad


def sinusoids(rows: int, width: int, pad: int) -> Tensor:
    """Vaswani et al. 2017, section 3.5, with all sines before all cosines."""
    half, table = width // 2, torch.zeros(rows, width)
    rates = torch.exp(torch.arange(half) * -(math.log(10_000) / max(half - 1, 1)))
    angles = torch.mul(torch.arange(rows)[:, None], rates, out=table[:, :half])
    torch.cos(angles, out=table[:, half : 2 * half])
    angles.sin_()
    table[pad] = 0
    return table


class SinusoidalPositions(nn.Module):
    table: Tensor

    def __init__(self, rows: int, width: int, pad: int) -> None:
        super().__init__()
        table = torch.empty(rows, width)
        table = table if table.is_meta else sinusoids(rows, width, pad)
        self.register_buffer("table", table, persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        """(...) table rows to (..., width)."""
        return ops().look_up(self.table, positions)
