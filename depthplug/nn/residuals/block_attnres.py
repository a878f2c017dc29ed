"""Block Attention Residuals: the outputs of a block of sublayers are summed to one source."""

from depthplug.nn.config import StackConfig
from depthplug.nn.residuals.attnres import AttentionResiduals

_BLOCKS = 8


class BlockAttentionResiduals(AttentionResiduals):
    """By default a block is whole layers, and there are at most eight."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        self.block = config.residual_block or config.sublayers * -(-config.layers // _BLOCKS)
