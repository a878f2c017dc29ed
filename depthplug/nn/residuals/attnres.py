"""Attention Residuals: a sublayer reads a mix of the embedding and the earlier outputs.

p = softmax over i of q · (g ⊙ RMS(v[i]))      mix = Σ p[i] v[i]
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.ops import ops
from depthplug.nn.residuals.base import GrowingResidual, Routing, Site, Tensors
from depthplug.nn.stream_ops import shares_of


class Mix(nn.Module):
    """Of a stream in which each source is followed by its `inverse_rms`, or by 0 if absent."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(width))
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, stream: Tensors) -> Tensor:
        return ops().weigh(self.query * self.gain, stream[::2], stream[1::2])

    def shares(self, stream: Tensors) -> Tensor:
        """p, (batch, time, sources)."""
        return shares_of(self.query * self.gain, stream[::2], stream[1::2])


class _Unmixed(tuple[Tensor, ...]):
    """A stream whose next reader takes the newest source alone."""


class AttentionResiduals(GrowingResidual):
    """Part s is the mix after sublayer s, so each layer has its closing mix."""

    has_final_norm = True
    takes_gates = True

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        self.block = 1  # so many outputs are summed to one source
        self.parts.extend(Mix(config.width) for _ in range(self.sublayers))

    def start(self, embedded: Tensor) -> Tensors:
        return embedded, ops().inverse_rms(embedded)

    def read(self, stream: Tensors, site: Site) -> Tensor:
        return site.norm(self._mix(stream, site.index))

    def write(self, stream: Tensors, site: Site, output: Tensor) -> Tensors:
        return self._with(stream, site, site.update(output).to(stream[0].dtype))

    def read_exit(self, stream: Tensors, depth: int) -> Tensor:
        return self._mix(stream, depth * self.config.sublayers)

    def close(self, stream: Tensors, sites: Sequence[Site]) -> Tensors:
        zeros = ops().zeros(stream[0], self.config.width)
        for site in sites:
            stream = self._with(stream, site, zeros)
        return stream

    def _mix(self, stream: Tensors, done: int) -> Tensor:
        if done == 0 or isinstance(stream, _Unmixed):
            return stream[-2]
        return self.parts[done - 1](stream)

    def _with(self, stream: Tensors, site: Site, output: Tensor) -> Tensors:
        if site.index % self.block:
            stream, output = stream[:-2], stream[-2] + output
        return *stream, output, ops().inverse_rms(output)

    def _ends_block(self, done: int) -> bool:
        return done % self.block == 0 or done == self.sublayers

    def skip(self, stream: Tensors, sites: Sequence[Site]) -> Tensors:
        return _Unmixed(stream) if self._ends_block(sites[-1].index + 1) else stream

    def state(self, stream: Tensors, depth: int) -> Tensor:
        ends = self._ends_block(depth * self.config.sublayers)
        return self.read_exit(stream, depth) if ends else stream[-2]

    def routing(self, streams: Sequence[Tensors], real: Tensor) -> Routing:
        """All outputs of a block have its share."""
        weights = streams[0][1].new_zeros(self.sublayers + 1, self.sublayers + 1)
        weights[0, 0] = real.sum()
        for done, (part, stream) in enumerate(zip(self.parts, streams[1:], strict=True), 1):
            sources = [0, *(1 + index // self.block for index in range(done))]
            weights[done, : done + 1] = part.shares(stream)[real].float().sum(dim=0)[sources]
        return Routing(weights)
