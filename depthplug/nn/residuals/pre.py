"""Pre-norm: h ← h + F(LN(h))."""

from torch import Tensor

from depthplug.nn.residuals.base import Site, VectorResidual


class PreNorm(VectorResidual):
    has_final_norm = True
    takes_gates = True
    is_stock = True

    def read(self, stream: Tensor, site: Site) -> Tensor:
        return site.norm(stream)

    def write(self, stream: Tensor, site: Site, output: Tensor) -> Tensor:
        return stream + site.update(output)
