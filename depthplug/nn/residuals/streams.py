"""What `hc` and `mhc` share: n streams X, with y = F(LN(rᵀ X)) and X ← Rᵀ X + w yᵀ."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.nn.config import StackConfig
from depthplug.nn.residuals.base import Routing, Site, VectorResidual

STREAMS = 4


class Routes(NamedTuple):
    """Each token's (..., n) r and w, and its (..., n, n) R."""

    read: Tensor
    write: Tensor
    map: Tensor


def effective_rank(maps: Tensor) -> Tensor:
    """exp(−Σ p ln p), where p are the shares of the (..., n, n) matrices' singular values."""
    values = torch.linalg.svdvals(maps)
    return torch.special.entr(values / values.sum(dim=-1, keepdim=True)).sum(dim=-1).exp()


class SeveralStreams(VectorResidual):
    """The stream is the flattened X. A part takes (batch, time, n, width) X to its `Routes`."""

    has_final_norm = True
    takes_gates = True

    def __init__(self, config: StackConfig, streams: int = STREAMS) -> None:
        super().__init__(config)
        self.streams = streams
        self.output_gain = streams**-0.5

    def start(self, embedded: Tensor) -> Tensor:
        return embedded.repeat(1, 1, self.streams)

    def read(self, stream: Tensor, site: Site) -> Tensor:
        return site.norm(self._route(stream, site)[0])

    def write(self, stream: Tensor, site: Site, output: Tensor) -> Tensor:
        return self.around(stream, site, lambda _: output)

    def around(self, stream: Tensor, site: Site, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        states, kept, write = self._route(stream, site)
        output = site.update(sublayer(site.norm(states))).to(stream.dtype)
        return torch.addcmul(kept, write[..., None], output[:, :, None]).flatten(2)

    def close(self, stream: Tensor, sites: Sequence[Site]) -> Tensor:
        for site in sites:
            stream = self._route(stream, site)[1].flatten(2)
        return stream

    def _route(self, stream: Tensor, site: Site) -> tuple[Tensor, Tensor, Tensor]:
        """rᵀ X, Rᵀ X and w. Autocast would round the streams, which a sum never does."""
        rows = self._rows(stream)
        with torch.autocast(stream.device.type, enabled=False):
            read, write, mapping = (one.to(rows.dtype) for one in self.parts[site.index](rows))
            return (read[:, :, None] @ rows).squeeze(2), mapping.mT @ rows, write

    def _rows(self, stream: Tensor) -> Tensor:
        return stream.unflatten(2, (self.streams, -1))

    def read_exit(self, stream: Tensor, depth: int) -> Tensor:
        return self._rows(stream).mean(dim=2)

    def state(self, stream: Tensor, depth: int) -> Tensor:
        return stream

    def routing(self, streams: Sequence[Tensor], real: Tensor) -> Routing:
        """Sublayer i's weight in the input of s is w[i]ᵀ R[i+1] … R[s−1] r[s]."""
        routes = [
            Routes(*(one[real].float() for one in part(self._rows(stream))))
            for part, stream in zip(self.parts, streams, strict=False)
        ]
        ones = torch.ones_like(routes[0].read)
        weights, ranks = ones.new_zeros(len(routes) + 1, len(routes) + 1), []
        # (tokens, outputs so far, n): how much of each output each stream holds.
        held, product = ones[:, None], torch.diag_embed(ones)
        for index, (read, write, mapping) in enumerate(routes):
            weights[index, : index + 1] = torch.einsum("tin,tn->i", held, read)
            held, product = torch.cat([held @ mapping, write[:, None]], dim=1), product @ mapping
            ranks.append(effective_rank(product).sum())
        weights[-1] = held.mean(dim=2).sum(dim=0)
        return Routing(weights, torch.stack(ranks))
