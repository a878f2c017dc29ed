"""Finding the layers that a trained model can spare, in both stacks and without any training."""

import heapq
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import cast

import torch
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.losses.exits import Batch
from depthplug.nn.layers import Layer, Source
from depthplug.nn.model import TranslationModel
from depthplug.nn.stack import Stack
from depthplug.search.scorers import log_probabilities
from depthplug.training import examples
from depthplug.training.examples import Example, Row
from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

Route = tuple[int, ...]
"""The layers that run, from 1."""
Routes = tuple[Route, Route]
"""Of the encoder and of the decoder."""

MOST_DIVERGENCE = 0.2
"""From full depth, in nats a token. A model that strays further garbles its sentences."""
_SAVINGS = 1, 3  # A decoder layer takes about three times an encoder layer's time.
_TOKENS, _BATCH = 1000, 8


def chain(divergence: Callable[[Routes], float], full: Routes) -> Iterator[tuple[Routes, float]]:
    """Each step skips the one more layer that costs the least for the time that it saves.

    A layer's cost seldom falls when others go, so only the cheapest is measured again.
    """
    routes, reached = full, 0.0
    costs = [(-math.inf, side, layer, 0.0, ((), ())) for side in (0, 1) for layer in full[side]]
    heap: list[tuple[float, int, int, float, Routes]] = sorted(costs)
    while heap:
        _, side, layer, found, measured_at = heapq.heappop(heap)
        if not (kept := tuple(one for one in routes[side] if one != layer)):
            continue
        without = (routes[0], kept) if side else (kept, routes[1])
        if measured_at == routes:
            routes, reached = without, found
            yield routes, reached
        else:
            found = divergence(without)
            heapq.heappush(heap, ((found - reached) / _SAVINGS[side], side, layer, found, routes))


class Divergence:
    """KL(full depth ‖ some routes) in nats a target token, under teacher forcing."""

    def __init__(self, model: TranslationModel, batches: list[Batch]) -> None:
        self._encoder, self._decoder = model.parts
        self._batches = batches
        self._sources = lru_cache(maxsize=4)(self._encode)
        self._full = [(x.exp(), (x.exp() * x).sum()) for x in self._scores(all_layers(model))]

    def __call__(self, routes: Routes) -> float:
        pairs = zip(self._full, self._scores(routes), strict=True)
        total = sum(own - chances.flatten() @ scores.flatten() for (chances, own), scores in pairs)
        return float(total) / sum(len(chances) for chances, _ in self._full)

    def _encode(self, route: Route) -> list[Source]:
        encoder = self._encoder.along(_layers(self._encoder, route))
        return [encoder.encode_batch(one.src_tokens) for one in self._batches]

    def _scores(self, routes: Routes) -> Iterator[Tensor]:
        decoder = self._decoder.along(_layers(self._decoder, routes[1]))
        for batch, source in zip(self._batches, self._sources(routes[0]), strict=True):
            states = decoder.decode_top(batch.prev_output_tokens, source)
            real = states[batch.target.ne(decoder.pad)]
            yield log_probabilities(decoder.classify_at(real, decoder.depth))


def _layers(stack: Stack, route: Route) -> list[Layer]:
    return [cast(Layer, stack.layers[one - 1]) for one in route]


def all_layers(model: TranslationModel) -> Routes:
    encoder, decoder = (tuple(range(1, one.config.layers + 1)) for one in model.parts)
    return encoder, decoder


def _batches(translator: Translator, rows: list[Row]) -> list[Batch]:
    """Of the first rows, with their translations."""
    found: list[Example] = []
    for start in range(0, len(rows), _BATCH):
        found += examples.translated(translator, rows[start : start + _BATCH])
        if sum(len(one.target) for one in found) >= _TOKENS:
            break
    examples.check_usable(found)
    found.sort(key=lambda one: len(one.target))
    parts = (found[start : start + _BATCH] for start in range(0, len(found), _BATCH))
    device = translator.model.decoder.device
    return [Batch(*(x.to(device) for x in examples.as_batch(translator, one))) for one in parts]


@torch.inference_mode()
def choose(translator: Translator, rows: list[Row]) -> list[Routes]:
    """The steps of the `chain` that stay near full depth on some of the `rows`."""
    full, steps = all_layers(translator.model), []
    for routes, found in chain(Divergence(translator.model, _batches(translator, rows)), full):
        if found > MOST_DIVERGENCE:
            break
        steps.append(routes)
        skipped = (
            ",".join(str(one) for one in layers if one not in kept) or "none"
            for layers, kept in zip(full, routes, strict=True)
        )
        logger.info(
            "%d+%d skips encoder layers %s and decoder layers %s: %.3f nats from full depth",
            *(*map(len, routes), *skipped, found),
        )
    if not steps:
        raise DepthplugError("this model needs all of its layers: train with --minutes above 0")
    return steps


def adopt(model: TranslationModel, steps: list[Routes]) -> None:
    """In place of any earlier routes. One that is a depth of the model anyway is not kept."""
    model.adopt(replace(model.traits, routes={}))
    routes = {}
    for (name, stack), own in zip(model.stacks.items(), zip(*steps, strict=True), strict=True):
        known = {tuple(range(1, depth + 1)) for depth in stack.plain_depths}
        if new := sorted({*own} - known, key=len):
            routes[name] = tuple(new)
    model.adopt(replace(model.traits, routes=routes))
