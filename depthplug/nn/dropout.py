"""Dropout whose CPU masks are cut from random bits."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEVELS = 2**16


class Dropout(nn.Module):
    """Ordinary inverted dropout.

    On a CPU PyTorch draws one random number per element, which can take a quarter of a small
    model's training step. Here one 64-bit draw serves four elements, so the rate is rounded to
    a multiple of 1/65,536.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    @property
    def active(self) -> bool:
        return self.training and self.rate > 0

    def forward(self, states: Tensor) -> Tensor:
        if not self.active:
            return states
        dropped = round(self.rate * LEVELS)
        if states.device.type != "cpu" or dropped == LEVELS:
            return F.dropout(states, self.rate)
        count = states.numel()
        words = torch.empty((count + 3) // 4, dtype=torch.int64, device=states.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[:count].view(states.shape)
        kept = draws.ge_(dropped - LEVELS // 2).to(states.dtype)
        return states * kept.mul_(LEVELS / (LEVELS - dropped))

    def extra_repr(self) -> str:
        return f"rate={self.rate}"
