"""Manifold-constrained Hyper-Connections.

With x̄ the RMS of the flattened X:
r = sigmoid(a x̄ Wr + r0)      w = 2 sigmoid(b x̄ Ww + w0)      R = Sinkhorn(c x̄ WR + R0)
"""

import torch
from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.residuals.rms import rms_times
from depthplug.nn.residuals.streams import STREAMS, Routes, SeveralStreams


def sinkhorn(logits: Tensor) -> Tensor:
    """exp of (..., n, n) logits, whose rows and then columns are scaled to sum 1, 20 times."""
    logits = logits.movedim((-2, -1), (0, 1)).contiguous()  # A short last axis is slow.
    for _ in range(20):
        logits = logits.log_softmax(dim=1).log_softmax(dim=0)
    return logits.exp().movedim((0, 1), (-2, -1))


class Router(nn.Module):
    """`weight` is (Wr, Ww, WR) side by side, `static` (r0, w0, R0), and `gains` (a, b, c)."""

    def __init__(self, width: int, streams: int, index: int) -> None:
        super().__init__()
        identity = torch.eye(streams)
        static = (
            16 * identity[index % streams] - 8,
            torch.zeros(streams),
            8 * identity.flatten() - 8,
        )
        self.sizes = [len(one) for one in static]
        self.weight = nn.Parameter(torch.zeros(streams * width, sum(self.sizes)))
        self.static = nn.Parameter(torch.cat(static))
        self.gains = nn.Parameter(torch.full((3,), 0.01))

    def forward(self, rows: Tensor) -> Routes:
        flat, streams = rows.flatten(2), rows.size(2)
        gains = torch.cat([one.expand(n) for one, n in zip(self.gains, self.sizes, strict=True)])
        logits = self.static + gains * rms_times(flat, self.weight)
        read, write, mapping = logits.split(self.sizes, dim=2)
        mapping = sinkhorn(mapping.unflatten(2, (streams, streams)))
        return Routes(read.sigmoid(), 2 * write.sigmoid(), mapping)


class ManifoldHyperConnections(SeveralStreams):
    def __init__(self, config: StackConfig, streams: int = STREAMS) -> None:
        super().__init__(config, streams)
        self.parts.extend(Router(config.width, streams, index) for index in range(self.sublayers))
