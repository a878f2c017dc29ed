"""The two stacks behind fairseq's interfaces, so that its own generators can drive them."""

from typing import Any

import torch
from fairseq.models import FairseqEncoder, FairseqIncrementalDecoder
from torch import Tensor

from depthplug.nn.cache import Places
from depthplug.nn.context import Source
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder

_CACHE = "depthplug.cache"


class DepthEncoder(Encoder, FairseqEncoder):
    """Runs the layers of its route."""

    def reorder_encoder_out(self, encoder_out: Source, new_order: Tensor) -> Source:
        return encoder_out.select(new_order)

    def max_positions(self) -> int:
        return self.config.max_positions


class DepthDecoder(Decoder, FairseqIncrementalDecoder):
    """Runs the layers of its route."""

    onnx_trace, adaptive_softmax = False, None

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
            rows, time = prev_output_tokens.shape
            if _CACHE not in incremental_state:
                incremental_state[_CACHE] = self.cache_of(encoder_out, rows), time
            cache, first = incremental_state[_CACHE]
            tokens, position = prev_output_tokens[:, -1:], time - first
            places = Places(torch.full_like(tokens, position), position + 1, are_even=True)
            states = self.step(tokens, places, cache)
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
            incremental_state[_CACHE][0].select(new_order)

    reorder_incremental_state = reorder_incremental_state_scripting

    def max_positions(self) -> int:
        return self.config.max_positions
