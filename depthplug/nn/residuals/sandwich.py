"""Sandwich-LN: h ← h + LN(F(LN(h)))."""

from torch import Tensor

from depthplug.nn.config import StackConfig
from depthplug.nn.norms import new_norm
from depthplug.nn.residuals.base import Site, VectorResidual


class SandwichNorm(VectorResidual):
    has_final_norm = True
    takes_gates = True

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        self.parts.extend(new_norm(config) for _ in range(self.sublayers))

    def read(self, stream: Tensor, site: Site) -> Tensor:
        return site.norm(stream)

    def write(self, stream: Tensor, site: Site, output: Tensor) -> Tensor:
        return stream + site.update(self.parts[site.index](output))
