"""LayerNorm Scaling: h ← h + F(LN(h) / √l)."""

from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.residuals.base import Site, VectorResidual


class _Scale(nn.Module):
    """A part, so that it moves with a layer that is swapped."""

    def __init__(self, layer: int) -> None:
        super().__init__()
        self.factor = (layer + 1) ** -0.5


class LayerNormScaling(VectorResidual):
    has_final_norm = True
    takes_gates = True

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        self.parts.extend(_Scale(index // config.sublayers) for index in range(self.sublayers))

    def read(self, stream: Tensor, site: Site) -> Tensor:
        return site.norm(stream) * self.parts[site.index].factor

    def write(self, stream: Tensor, site: Site, output: Tensor) -> Tensor:
        return stream + site.update(output)
