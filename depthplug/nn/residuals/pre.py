"""Pre-norm: h ← h + F(LN(h))."""

from collections.abc import Sequence

from torch import Tensor

from depthplug.nn.residuals.base import Routing, Site, VectorResidual


class PreNorm(VectorResidual):
    has_final_norm = True
    takes_gates = True
    is_stock = True

    def read(self, stream: Tensor, site: Site) -> Tensor:
        return site.norm(stream)

    def write(self, stream: Tensor, site: Site, output: Tensor) -> Tensor:
        return stream + site.update(output)

    def routing(self, streams: Sequence[Tensor], real: Tensor) -> Routing:
        """Every output has weight 1."""
        return Routing(real.sum().float().expand(len(streams), len(streams)).tril())
