"""Finding the layers that a trained model can spare, in both stacks and without any training."""

import heapq
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from depthplug.base.errors import DepthplugError
from depthplug.formats.folder import write_folder
from depthplug.losses.exits import Batch
from depthplug.nn.model import LanguageModel, TranslationModel
from depthplug.nn.model_config import STACKS
from depthplug.training import examples
from depthplug.training.divergence import TOKENS, Divergence, Routes, all_layers
from depthplug.training.examples import Row
from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

MOST_DIVERGENCE = 0.2
"""From full depth, in nats a token. A model that strays further garbles its sentences."""
_SAVINGS = 1, 3  # A decoder layer takes about three times an encoder layer's time.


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


def choose(translator: Translator, rows: list[Row]) -> list[Routes]:
    """`near_steps` on the translations of some of the `rows`."""
    some = examples.first_translated(translator, rows, TOKENS)
    return near_steps(translator.model, examples.as_batches(translator, some, TOKENS))


@torch.inference_mode()
def near_steps(model: TranslationModel | LanguageModel, batches: list[Batch]) -> list[Routes]:
    """Those of the `chain` that stay near full depth."""
    full, steps = all_layers(model), []
    for routes, found in chain(Divergence(model, batches), full):
        if found > MOST_DIVERGENCE:
            break
        steps.append(routes)
        skipped = " and ".join(
            f"{name} layers {','.join(str(one) for one in layers if one not in kept) or 'none'}"
            for name, layers, kept in zip(STACKS, full, routes, strict=True)
            if layers
        )
        depths = "+".join(str(len(one)) for one in routes if one)
        logger.info("%s skips %s: %.3f nats from full depth", depths, skipped, found)
    if not steps:
        advice = ": train with --minutes above 0" * isinstance(model, TranslationModel)
        raise DepthplugError(f"this model needs all of its layers{advice}")
    return steps


def adopt(model: TranslationModel | LanguageModel, steps: list[Routes]) -> None:
    """In place of any earlier routes. One that is a depth of the model anyway is not kept."""
    model.adopt(replace(model.traits, routes={}))
    routes = {}
    for name, stack in model.stacks.items():
        own = [one[name == "decoder"] for one in steps]
        known = {tuple(range(1, depth + 1)) for depth in stack.plain_depths}
        if new := sorted({*own} - known, key=len):
            routes[name] = tuple(new)
    model.adopt(replace(model.traits, routes=routes))


def write(original: Translator, steps: list[Routes], folder: Path, precision: str) -> None:
    """The `original`, which is not packed, with these routes. It keeps any default pair."""
    adopt(model := original.model, steps)
    if len(original.vocabulary.offered_pairs) > 1 and not model.traits.default_pair:
        model.traits = replace(model.traits, default_pair=original.pair)
    write_folder(
        model, original.vocabulary, folder, precision=precision, defaults=original.defaults
    )
