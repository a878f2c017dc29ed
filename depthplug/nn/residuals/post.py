"""Post-norm: h ← LN(h + F(h))."""

from torch import Tensor

from depthplug.nn.residuals.base import Site, VectorResidual


class PostNorm(VectorResidual):
    has_final_norm = False
    is_stock = True

    def read(self, stream: Tensor, site: Site) -> Tensor:
        return stream

    def write(self, stream: Tensor, site: Site, output: Tensor) -> Tensor:
        return site.norm(stream + site.update(output))
