"""The two stacks behind fairseq's interfaces, so that its own generators can drive them."""

from typing import Any

from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder, FairseqIncrementalDecoder
from torch import Tensor, nn

from depthplug.nn.cache import DecoderCache
from depthplug.nn.config import StackConfig
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.layers import Source
from depthplug.nn.residuals import Stream
from depthplug.text.vocabulary import language_token

_CACHE = "depthplug.cache"
_LM_CAPACITY = 64


class DepthEncoder(Encoder, FairseqEncoder):
    """Runs the layers of its route."""

    dictionary: Dictionary

    def __init__(self, config: StackConfig, dictionary: Dictionary, table: nn.Embedding) -> None:
        FairseqEncoder.__init__(self, dictionary)
        Encoder.__init__(self, config, table)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None) -> Source:
        """Encode (batch, time) tokens."""
        return self.encode_top(src_tokens)

    def reorder_encoder_out(self, encoder_out: Source, new_order: Tensor) -> Source:
        return encoder_out.select(new_order)

    def max_positions(self) -> int:
        return self.config.max_positions


class DepthDecoder(Decoder, FairseqIncrementalDecoder):
    """Runs the layers of its route."""

    dictionary: Dictionary

    def __init__(
        self,
        config: StackConfig,
        dictionary: Dictionary,
        table: nn.Embedding,
        source_width: int | None,
        *,
        tied: bool,
    ) -> None:
        FairseqIncrementalDecoder.__init__(self, dictionary)
        Decoder.__init__(self, config, table, source_width, tied=tied)

    @property
    def start_symbol(self) -> int:
        """The end of sentence, or in a multilingual model the target language's token."""
        if not self.config.pairs:
            return int(self.dictionary.eos())
        _, target = self.config.pairs[self.chosen_pair()].split("-")
        return int(self.dictionary.index(language_token(target)))

    def embed(self, tokens: Tensor, positions: Tensor) -> Stream:
        """A pair's view reads the end of sentence, which starts any search, as `start_symbol`."""
        if self.pair is not None and self.config.pairs:
            tokens = tokens.masked_fill(tokens.eq(self.dictionary.eos()), self.start_symbol)
        return super().embed(tokens, positions)

    def extract_features(
        self,
        prev_output_tokens: Tensor,
        encoder_out: Source | None = None,
        incremental_state: dict[str, Any] | None = None,
    ) -> tuple[Tensor, dict[str, Any]]:
        """(batch, time) tokens to (batch, time, width) states; incrementally, the last alone."""
        if incremental_state is None:
            states = self.decode_top(prev_output_tokens, encoder_out)
        else:
            # fairseq's rows are hypotheses. To the cache, each is a sentence with one hypothesis.
            capacity = _LM_CAPACITY if encoder_out is None else 2 * encoder_out.states.size(1)
            cache = incremental_state.setdefault(_CACHE, DecoderCache(capacity))
            states = self.step(prev_output_tokens[:, -1:], encoder_out, cache, self.depth)
        return states, {"attn": None}

    def output_layer(self, features: Tensor) -> Tensor:
        """(..., width) states to (..., types) logits."""
        return self.classify_at(features, self.depth)

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: Source | None = None,
        incremental_state: dict[str, Any] | None = None,
    ) -> tuple[Tensor, dict[str, Any]]:
        """As `extract_features`, but logits."""
        states, extra = self.extract_features(prev_output_tokens, encoder_out, incremental_state)
        return self.output_layer(states), extra

    def reorder_incremental_state_scripting(
        self, incremental_state: dict[str, Any], new_order: Tensor
    ) -> None:
        if _CACHE in incremental_state:
            incremental_state[_CACHE].reorder(sentences=new_order)

    reorder_incremental_state = reorder_incremental_state_scripting

    def max_positions(self) -> int:
        return self.config.max_positions
