"""The part of the seam that residual designs use to route several vectors of each token."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from depthplug.nn import rms

SINKHORN_ROUNDS = 20


class Routes(NamedTuple):
    """Each token's (batch, time, n) r and w, and its flattened (batch, time, n × n) R."""

    read: Tensor
    write: Tensor
    map: Tensor


class StreamOps:
    """A tensor in so many `parts` has them side by side in its features. Autocast rounds none."""

    def zeros(self, like: Tensor, width: int) -> Tensor:
        return like.new_zeros(*like.shape[:2], width)

    def columns(self, states: Tensor, start: int, stop: int, parts: int = 1) -> Tensor:
        """These features of each part."""
        return states.unflatten(2, (parts, -1))[..., start:stop].flatten(2)

    def repeat(self, states: Tensor, parts: int) -> Tensor:
        return states.repeat(1, 1, parts)

    def mean(self, states: Tensor, parts: int) -> Tensor:
        return states.unflatten(2, (parts, -1)).mean(dim=2)

    def sigmoid(self, states: Tensor) -> Tensor:
        return states.sigmoid()

    def inverse_rms(self, states: Tensor) -> Tensor:
        return rms.inverse_rms(states)

    def rms_times(self, states: Tensor, weight: Tensor) -> Tensor:
        """RMS(x) @ `weight`, for each part x that is as wide as the weight has rows."""
        with _exactly(states):
            return rms.rms_times(states.unflatten(2, (-1, len(weight))), weight).flatten(2)

    def sinkhorn(self, logits: Tensor, parts: int) -> Tensor:
        """exp of a square of logits, whose rows and then columns are scaled to sum 1 in rounds."""
        # A short last axis is slow.
        logits = logits.movedim(2, 0).unflatten(0, (parts, parts)).contiguous()
        for _ in range(SINKHORN_ROUNDS):
            logits = logits.log_softmax(dim=1).log_softmax(dim=0)
        return logits.exp().flatten(0, 1).movedim(0, 2)

    def mix(self, states: Tensor, shares: Tensor, parts: int) -> Tensor:
        """Sᵀ X, where the rows of X and of S are the parts of `states` and of `shares`."""
        with _exactly(states):
            rows, matrix = (_by_token(one, parts, states.dtype) for one in (states, shares))
            return torch.bmm(matrix.mT, rows).view(*states.shape[:2], -1)

    def reroute(
        self, stream: Tensor, routes: Routes, sublayer: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Rᵀ X + w F(rᵀ X)ᵀ, where the rows of X are the parts of `stream`."""
        parts, dtype = routes.read.size(2), stream.dtype
        read, write, mapping, rows = (_by_token(one, parts, dtype) for one in (*routes, stream))
        with _exactly(stream):
            states, kept = _Split.apply(rows, read, mapping)
        output = sublayer(states.view(*stream.shape[:2], rows.size(2)))
        return kept.baddbmm_(write, _by_token(output, 1, dtype)).view_as(stream)

    def weigh(self, query: Tensor, sources: Sequence[Tensor], scales: Sequence[Tensor]) -> Tensor:
        """The sum of the sources, each times its `shares_of`."""
        with _exactly(query):
            if not torch.is_grad_enabled():
                stacked = torch.stack(list(sources), dim=2)
                return (_softmax(stacked @ query, scales)[:, :, None] @ stacked).squeeze(2)
            # Autograd would keep each mix's stacked or cast copy, and memory grow as depth squared.
            shares = shares_of(query, sources, scales).split(1, dim=2)
            mix = shares[0] * sources[0]
            for share, source in zip(shares[1:], sources[1:], strict=True):
                mix = torch.addcmul(mix, share, source)
            return mix


def shares_of(query: Tensor, sources: Sequence[Tensor], scales: Sequence[Tensor]) -> Tensor:
    """(batch, time, sources), the softmax of query · source × scale. A scale of 0 gets none."""
    return _softmax(torch.stack([one @ query for one in sources], dim=2), scales)


def _softmax(products: Tensor, each: Sequence[Tensor]) -> Tensor:
    scales = torch.cat(list(each), dim=2)
    scores = (products * scales).masked_fill(scales == 0, -torch.inf)
    return scores.softmax(dim=2).to(products.dtype)


def _exactly(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)


def _by_token(states: Tensor, parts: int, dtype: torch.dtype) -> Tensor:
    """(tokens, parts, features). A CPU multiplies matrices with gaps in them one by one."""
    return states.flatten(0, 1).unflatten(1, (parts, -1)).to(dtype).contiguous()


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
