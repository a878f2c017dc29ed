"""How far a model strays from its full depth when it runs only some of its layers."""

from collections.abc import Iterator
from functools import lru_cache
from typing import cast

from torch import Tensor

from depthplug.losses.exits import Batch
from depthplug.nn.context import Source
from depthplug.nn.encoder import Encoder
from depthplug.nn.layers import Layer
from depthplug.nn.model import LanguageModel, TranslationModel
from depthplug.nn.stack import Stack
from depthplug.search.scorers import log_probabilities

Route = tuple[int, ...]
"""The layers that run, from 1."""
Routes = tuple[Route, Route]
"""Of the encoder, which a language model lacks, and of the decoder."""

TOKENS = 1000
"""So many are enough to measure it on."""


class Divergence:
    """KL(full depth ‖ some routes) in nats a target token, under teacher forcing."""

    def __init__(self, model: TranslationModel | LanguageModel, batches: list[Batch]) -> None:
        self._encoder: Encoder | None = model.parts[0]
        self._decoder = model.decoder
        self._batches = batches
        self._sources = lru_cache(maxsize=4)(self._encode)
        self._full = [(x.exp(), (x.exp() * x).sum()) for x in self._scores(all_layers(model))]

    def __call__(self, routes: Routes) -> float:
        pairs = zip(self._full, self._scores(routes), strict=True)
        total = sum(own - chances.flatten() @ scores.flatten() for (chances, own), scores in pairs)
        return float(total) / sum(len(chances) for chances, _ in self._full)

    def _encode(self, route: Route) -> list[Source | None]:
        if self._encoder is None:
            return [None] * len(self._batches)
        encoder = self._encoder.along(layers_of(self._encoder, route))
        return [encoder.encode_batch(one.src_tokens) for one in self._batches]

    def _scores(self, routes: Routes) -> Iterator[Tensor]:
        decoder = self._decoder.along(layers_of(self._decoder, routes[1]))
        for batch, source in zip(self._batches, self._sources(routes[0]), strict=True):
            states = decoder.decode_top(batch.prev_output_tokens, source)
            real = states[batch.target.ne(decoder.pad)]
            yield log_probabilities(decoder.classify_at(real, decoder.depth))


def layers_of(stack: Stack, route: Route) -> list[Layer]:
    return [cast(Layer, stack.layers[one - 1]) for one in route]


def all_layers(model: TranslationModel | LanguageModel) -> Routes:
    encoder, decoder = (tuple(range(1, x.config.layers + 1)) if x else () for x in model.parts)
    return encoder, decoder
