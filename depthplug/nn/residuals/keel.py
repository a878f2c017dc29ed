"""KEEL: h ← LN(α h + F(LN(h))), where α is the number of sublayers.

In the first layer α is 1, and the first sublayer has no outer norm.
"""

from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.norms import new_norm
from depthplug.nn.residuals.base import Site, VectorResidual


class Keel(VectorResidual):
    has_final_norm = True

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        self.alpha = self.sublayers
        self.parts.append(nn.Identity())
        self.parts.extend(new_norm(config) for _ in range(1, self.sublayers))

    def read(self, stream: Tensor, site: Site) -> Tensor:
        return site.norm(stream)

    def write(self, stream: Tensor, site: Site, output: Tensor) -> Tensor:
        alpha = self.alpha if site.layer else 1
        return self.parts[site.index](stream * alpha + site.update(output))
