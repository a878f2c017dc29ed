"""Manifold-constrained Hyper-Connections.

With x̄ the RMS of the flattened X:
r = sigmoid(a x̄ Wr + r0)      w = 2 sigmoid(b x̄ Ww + w0)      R = Sinkhorn(c x̄ WR + R0)
"""

import torch
from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.ops import ops
from depthplug.nn.residuals.streams import STREAMS, SeveralStreams
from depthplug.nn.stream_ops import Routes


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

    def forward(self, stream: Tensor) -> Routes:
        count = self.sizes[0]
        gains = torch.cat([one.expand(n) for one, n in zip(self.gains, self.sizes, strict=True)])
        logits = ops().rms_times(stream, self.weight) * gains + self.static
        spans = (0, count), (count, 2 * count), (2 * count, len(gains))
        read, write, mapping = (ops().columns(logits, *one) for one in spans)
        return Routes(ops().sigmoid(read), ops().sigmoid(write) * 2, ops().sinkhorn(mapping, count))


class ManifoldHyperConnections(SeveralStreams):
    def __init__(self, config: StackConfig, streams: int = STREAMS) -> None:
        super().__init__(config, streams)
        self.parts.extend(Router(config.width, streams, index) for index in range(self.sublayers))
