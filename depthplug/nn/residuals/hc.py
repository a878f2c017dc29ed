"""Hyper-Connections, with X̄ the RMS of each row:

r = r0 + a tanh(X̄ Wr)      R = R0 + a tanh(X̄ WR)      w = w0 + b tanh(X̄ Ww)
"""

import torch
from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.ops import ops
from depthplug.nn.residuals.streams import STREAMS, SeveralStreams
from depthplug.nn.stream_ops import Routes


class Router(nn.Module):
    """`weight` is (Wr, WR, Ww) side by side, `static` (r0, R0, w0), and `gains` (a, b)."""

    def __init__(self, width: int, streams: int, index: int) -> None:
        super().__init__()
        identity = torch.eye(streams)
        static = identity[:, index % streams, None], identity, torch.ones(streams, 1)
        self.weight = nn.Parameter(torch.zeros(width, streams + 2))
        self.static = nn.Parameter(torch.cat(static, dim=1))
        self.gains = nn.Parameter(torch.full((2,), 0.01))

    def forward(self, stream: Tensor) -> Routes:
        count = len(self.static)
        gains = torch.cat([self.gains[:1].expand(count + 1), self.gains[1:]]).repeat(count)
        dynamic = ops().activate("tanh", ops().rms_times(stream, self.weight))
        routes = dynamic * gains + self.static.flatten()
        spans = (0, 1), (count + 1, count + 2), (1, count + 1)
        return Routes(*(ops().columns(routes, *one, count) for one in spans))


class HyperConnections(SeveralStreams):
    def __init__(self, config: StackConfig, streams: int = STREAMS) -> None:
        super().__init__(config, streams)
        self.parts.extend(Router(config.width, streams, index) for index in range(self.sublayers))
