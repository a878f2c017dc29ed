"""What a masked language model has between its encoder and its classifier."""

from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.ops import ACTIVATIONS


class MaskedHead(nn.Module):
    """That of BERT (Devlin, Chang, Lee and Toutanova 2019, arXiv 1810.04805)."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.width, config.width)
        self.activation = ACTIVATIONS[config.activation]
        self.layer_norm = nn.LayerNorm(config.width)

    def forward(self, states: Tensor) -> Tensor:
        """(..., width) to the same."""
        return self.layer_norm(self.activation(self.dense(states)))
