"""Dropout as a module."""

from torch import Tensor, nn

from depthplug.nn.ops import ops


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, states: Tensor) -> Tensor:
        return ops().drop(states, self.rate) if self.training and self.rate else states

    def extra_repr(self) -> str:
        return f"rate={self.rate}"
