"""What `hc` and `mhc` share: n streams X, with y = F(LN(rᵀ X)) and X ← Rᵀ X + w yᵀ."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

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


def _by_token(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """With batch and time joined. A CPU multiplies matrices with gaps in them one by one."""
    return matrices.flatten(0, 1).to(dtype).contiguous()


class _Split(torch.autograd.Function):
    """rᵀ X and Rᵀ X, by token. Autograd would make two gradients of X's size, and their sum."""

    @staticmethod
    def forward(context: Any, rows: Tensor, read: Tensor, mapping: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(rows, read, mapping)
        return torch.bmm(read.mT, rows), torch.bmm(mapping.mT, rows)

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_states: Tensor, of_kept: Tensor) -> tuple[Tensor, ...]:
        rows, read, mapping = context.saved_tensors
        of_states, of_kept = of_states.contiguous(), of_kept.contiguous()
        of_rows = torch.bmm(mapping, of_kept).addcmul_(read, of_states)
        return of_rows, torch.bmm(rows, of_states.mT), torch.bmm(rows, of_kept.mT)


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
        output = site.update(sublayer(site.norm(states)))
        return kept.baddbmm_(write, _by_token(output[:, :, None], kept.dtype)).view_as(stream)

    def close(self, stream: Tensor, sites: Sequence[Site]) -> Tensor:
        for site in sites:
            stream = self._route(stream, site)[1].view_as(stream)
        return stream

    def _route(self, stream: Tensor, site: Site) -> tuple[Tensor, Tensor, Tensor]:
        """(batch, time, width) rᵀ X, (tokens, n, width) Rᵀ X, and (tokens, n, 1) w."""
        rows = self._rows(stream)
        with torch.autocast(stream.device.type, enabled=False):  # It would round the streams.
            routes = self.parts[site.index](rows)
            matrices = routes.read[..., None], routes.write[..., None], routes.map, rows
            read, write, mapping, rows = (_by_token(one, stream.dtype) for one in matrices)
            states, kept = _Split.apply(rows, read, mapping)
        return states.view(*stream.shape[:2], self.config.width), kept, write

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
