"""Positions as a rotation of queries and keys: Su et al. 2021 (RoFormer, arXiv 2104.09864).

As in Llama, feature i of a head turns together with feature i + width / 2.
"""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

STRETCHED_FROM, STRETCHED_TURNS = 8192, (1, 4)
"""Llama 3.1 stretches the rates that turn once or less in 8,192 positions, and none from 4 on."""


class Rotary(NamedTuple):
    """For heads of a `width`, at so many `positions`. The rates fall from 1 towards 1 / `base`."""

    width: int
    positions: int
    base: float
    stretch: float = 1.0

    @cache  # noqa: B019  # A captured graph goes on reading it.
    @torch.inference_mode(False)  # Training may use it later.
    def table(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """(positions, 2 × width): the factors of a head's features, and then of their partners."""
        exact = torch.promote_types(dtype, torch.float32)
        steps = torch.arange(0, self.width, 2, dtype=exact, device="cpu")
        rates = 1 / self.base ** (steps / self.width)
        if self.stretch != 1:
            (few, many), turns = STRETCHED_TURNS, rates * STRETCHED_FROM / (2 * math.pi)
            rates = torch.lerp(
                rates / self.stretch, rates, ((turns - few) / (many - few)).clamp(0, 1)
            )
        angles = torch.arange(self.positions, dtype=exact, device="cpu")[:, None] * rates
        cosines, sines = angles.cos(), angles.sin()
        return torch.cat([cosines, cosines, -sines, sines], dim=1).to(device, dtype)

    def rotate(self, heads: Tensor, positions: Tensor | None) -> Tensor:
        """(batch, time, heads, width), at (batch or 1, time or 1) positions, or at their times."""
        time = heads.size(1)  # Padding and thoughts can make it longer than any text.
        count = self.positions * -(-time // self.positions)
        table = self._replace(positions=count).table(heads.device, heads.dtype)
        factors = table[None, :time] if positions is None else table[positions]
        own, other = factors[:, :, None].chunk(2, dim=3)
        return torch.addcmul(heads * own, heads.roll(self.width // 2, dims=3), other)
