"""What the search asks for the next token's probabilities. Depth is decided here."""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from depthplug.nn.cache import DecoderCache
from depthplug.nn.decoder import Decoder
from depthplug.nn.layers import Source


class Scorer(Protocol):
    """A model in the middle of decoding one batch."""

    def step(self, tokens: Tensor, temperature: float) -> Tensor:
        """(sentences, hypotheses) newest tokens to (sentences, hypotheses, types) log-probs."""

    def reorder(self, sentences: Tensor | None, parents: Tensor | None) -> None:
        """Follow the search, as `DecoderCache.reorder` does."""


class FixedDepth:
    """Every token leaves the decoder after the same number of layers."""

    def __init__(self, decoder: Decoder, source: Source, depth: int, beam: int) -> None:
        self._decoder = decoder
        self._source = source
        self._depth = depth
        # Room for an output somewhat longer than its source. Few need the cache to grow.
        self._cache = DecoderCache(capacity=beam * (source.states.size(1) * 3 // 2 + 8))

    def step(self, tokens: Tensor, temperature: float) -> Tensor:
        states = self._decoder.step(tokens, self._source, self._cache, self._depth)
        logits = self._decoder.classify(states)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if temperature != 1:
            logits /= temperature
        # In place: a fresh tensor of this size costs more in page faults than the softmax does.
        return torch.log_softmax(logits, dim=2, out=logits)

    def reorder(self, sentences: Tensor | None, parents: Tensor | None) -> None:
        if sentences is not None:
            self._source = self._source.select(sentences)
        self._cache.reorder(sentences=sentences, parents=parents)


class Ensemble:
    """The mean of several scorers' probabilities."""

    def __init__(self, members: Sequence[Scorer]) -> None:
        self._members = members

    def step(self, tokens: Tensor, temperature: float) -> Tensor:
        scores = torch.stack([member.step(tokens, temperature) for member in self._members])
        return scores.logsumexp(dim=0) - math.log(len(self._members))

    def reorder(self, sentences: Tensor | None, parents: Tensor | None) -> None:
        for member in self._members:
            member.reorder(sentences, parents)
