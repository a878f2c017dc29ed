"""What the encoder and the decoder share: embedding, the walk over layers, and exits."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from depthplug.nn.config import StackConfig
from depthplug.nn.dropout import Dropout
from depthplug.nn.embeddings import SinusoidalPositions, embedding_table
from depthplug.nn.layers import Context, Layer
from depthplug.nn.residuals import RESIDUALS, Stream

_POSITION_TABLES = {"sinusoidal": SinusoidalPositions, "learned": embedding_table}


class Stack(nn.Module):
    """Layers over an embedding. A *depth* counts layers from the bottom, starting at 1."""

    def __init__(
        self, config: StackConfig, embed_tokens: nn.Embedding, source_width: int | None = None
    ) -> None:
        # Not `super()`: the fairseq side mixes in base classes that take other arguments.
        nn.Module.__init__(self)
        assert embed_tokens.padding_idx is not None
        self.config = config
        self.pad = embed_tokens.padding_idx
        # Stock fairseq drops the final norm of a checkpoint that lacks this marker.
        self.register_buffer("version", torch.tensor([3.0]))
        self.embed_tokens = embed_tokens
        self.embed_scale = math.sqrt(config.width) if config.scale_embedding else 1.0
        rows = self.pad + 1 + config.max_positions
        table = _POSITION_TABLES.get(config.positions)
        self.embed_positions = None if table is None else table(rows, config.width, self.pad)
        self.layernorm_embedding = _norm_if(config.normalize_embedding, config.width)
        self.dropout = Dropout(config.dropout)
        self.residual = RESIDUALS[config.residual](config)
        first = Layer(config, 0, source_width)
        self.layers = nn.ModuleList([first])
        self.layers.extend(
            first.repeated_at(index) if config.shared_layers else Layer(config, index, source_width)
            for index in range(1, config.layers)
        )
        self.layer_norm = _norm_if(self.residual.has_final_norm, config.width)

    def embed(self, tokens: Tensor, positions: Tensor) -> Stream:
        """Start a stream from (batch, time) tokens and position rows that broadcast to them."""
        states = self.embed_tokens(tokens) * self.embed_scale
        if self.embed_positions is not None:
            states = states + self.embed_positions(positions)
        return self.residual.start(self.dropout(self.layernorm_embedding(states)))

    def walk(
        self, stream: Stream, context: Context, depth: int, start: int = 0
    ) -> Iterator[tuple[int, Stream]]:
        """Run the layers above `start` up to `depth`, and hand out each depth with its stream."""
        residual = self.residual
        for reached, layer in enumerate(list(self.layers)[start:depth], start + 1):
            stream = layer(stream, residual, context)
            yield reached, stream

    def run(self, stream: Stream, context: Context, depth: int, start: int = 0) -> Stream:
        """The last stream of a walk."""
        for _, stream in self.walk(stream, context, depth, start):  # noqa: B007, B020
            pass
        return stream

    def read_exit(self, stream: Stream, depth: int) -> Tensor:
        """The (batch, time, width) states that leave the stack after `depth` layers."""
        return self.layer_norm(self.residual.read_exit(stream, depth))

    def read_exits(self, stream: Stream, context: Context, depths: list[int]) -> list[Tensor]:
        """The exits at some ascending depths, from one walk."""
        return [
            self.read_exit(reached, depth)
            for depth, reached in self.walk(stream, context, depths[-1])
            if depth in depths
        ]

    @property
    def dtype(self) -> torch.dtype:
        return self.embed_tokens.weight.dtype


def _norm_if(wanted: bool, width: int) -> nn.Module:
    return nn.LayerNorm(width) if wanted else nn.Identity()
