"""The decoder, over whole targets or step by step."""

from torch import Tensor, nn

from depthplug.nn.cache import DecoderCache
from depthplug.nn.config import StackConfig
from depthplug.nn.embeddings import position_numbers
from depthplug.nn.layers import Context, Source
from depthplug.nn.masks import causal_mask
from depthplug.nn.projection import Projection
from depthplug.nn.stack import Stack


class Decoder(Stack):
    """A causal stack with one classifier for all its exits."""

    def __init__(
        self, config: StackConfig, embed_tokens: nn.Embedding, source_width: int, *, tied: bool
    ) -> None:
        super().__init__(config, embed_tokens, source_width)
        types = embed_tokens.num_embeddings
        self.output_projection = nn.Linear(config.width, types, bias=False)
        if tied:
            self.output_projection.weight = embed_tokens.weight
        else:
            nn.init.normal_(self.output_projection.weight, std=config.width**-0.5)
        self.classify = Projection(self.output_projection)

    def decode(self, tokens: Tensor, source: Source, depths: list[int]) -> list[Tensor]:
        """(batch, time) tokens to the (batch, time, width) exits at some ascending depths."""
        stream = self.embed(tokens, position_numbers(tokens, self.pad))
        context = Context(causal_mask(tokens, self.pad, self.dtype), source)
        return self.read_exits(stream, context, depths)

    def step(self, tokens: Tensor, source: Source, cache: DecoderCache, depth: int) -> Tensor:
        """Extend each hypothesis by one token.

        Args:
            tokens: (sentences, hypotheses), the newest token of each.
            source: one row per sentence.

        Returns:
            (sentences, hypotheses, width), the exit at `depth`.
        """
        stream = self.embed(tokens, tokens.new_full((1, 1), self.pad + 1 + cache.position))
        mask = cache.advance(tokens.size(0), tokens.size(1), like=source.mask)
        return self.read_exit(self.run(stream, Context(mask, source, cache), depth), depth)
