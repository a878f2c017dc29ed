"""What `hc` and `mhc` share: n streams X, with y = F(LN(rᵀ X)) and X ← Rᵀ X + w yᵀ."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from depthplug.nn.config import StackConfig
from depthplug.nn.ops import ops
from depthplug.nn.residuals.base import Routing, Site, VectorResidual

STREAMS = 4


def effective_rank(maps: Tensor) -> Tensor:
    """exp(−Σ p ln p), where p are the shares of the (..., n, n) matrices' singular values."""
    values = torch.linalg.svdvals(maps)
    return torch.special.entr(values / values.sum(dim=-1, keepdim=True)).sum(dim=-1).exp()


class SeveralStreams(VectorResidual):
    """The stream is the flattened X. A part takes it to its `Routes`."""

    has_final_norm = True
    takes_gates = True

    def __init__(self, config: StackConfig, streams: int = STREAMS) -> None:
        super().__init__(config)
        self.streams = streams
        self.output_gain = streams**-0.5

    def undecayed(self) -> list[Tensor]:
        return [one.static for one in self.parts]

    def start(self, embedded: Tensor) -> Tensor:
        return ops().repeat(embedded, self.streams)

    def read(self, stream: Tensor, site: Site) -> Tensor:
        return site.norm(ops().mix(stream, self.parts[site.index](stream).read, self.streams))

    def write(self, stream: Tensor, site: Site, output: Tensor) -> Tensor:
        return self.around(stream, site, lambda _: output)

    def around(self, stream: Tensor, site: Site, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        routes = self.parts[site.index](stream)
        return ops().reroute(stream, routes, lambda one: site.update(sublayer(site.norm(one))))

    def close(self, stream: Tensor, sites: Sequence[Site]) -> Tensor:
        for site in sites:
            stream = ops().mix(stream, self.parts[site.index](stream).map, self.streams)
        return stream

    def read_exit(self, stream: Tensor, depth: int) -> Tensor:
        return ops().mean(stream, self.streams)

    def state(self, stream: Tensor, depth: int) -> Tensor:
        return stream

    def routing(self, streams: Sequence[Tensor], real: Tensor) -> Routing:
        """Sublayer i's weight in the input of s is w[i]ᵀ R[i+1] … R[s−1] r[s]."""
        routes = [
            [one[real].float() for one in part(stream)]
            for part, stream in zip(self.parts, streams, strict=False)
        ]
        ones = torch.ones_like(routes[0][0])
        weights, ranks = ones.new_zeros(len(routes) + 1, len(routes) + 1), []
        # (tokens, outputs so far, n): how much of each output each stream holds.
        held, product = ones[:, None], torch.diag_embed(ones)
        for index, (read, write, flat) in enumerate(routes):
            mapping = flat.unflatten(1, (self.streams, -1))
            weights[index, : index + 1] = torch.einsum("tin,tn->i", held, read)
            held, product = torch.cat([held @ mapping, write[:, None]], dim=1), product @ mapping
            ranks.append(effective_rank(product).sum())
        weights[-1] = held.mean(dim=2).sum(dim=0)
        return Routing(weights, torch.stack(ranks))
