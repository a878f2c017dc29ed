"""PyTorch's two norms, computed through the seam."""

from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.ops import ops


class LayerNorm(nn.LayerNorm):
    def forward(self, states: Tensor) -> Tensor:
        return ops().norm(states, self.weight, self.bias, self.eps)


class RMSNorm(nn.RMSNorm):
    def forward(self, states: Tensor) -> Tensor:
        return ops().norm(states, self.weight, None, self.eps or 0.0)


def new_norm(config: StackConfig) -> nn.Module:
    return RMSNorm(config.width, config.rms_epsilon) if config.rms_norm else LayerNorm(config.width)
