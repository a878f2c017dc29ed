"""Choosing, on some text, the layers and the neurons that new exit blocks start as copies of."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, partial

import torch
from torch import Tensor, nn

from depthplug.formats.new_blocks import copied_layer
from depthplug.losses.exits import Batch
from depthplug.nn.blocks import own_layers
from depthplug.nn.model import TranslationModel
from depthplug.nn.model_config import STACKS, ModelConfig
from depthplug.training.divergence import TOKENS, Divergence, Route, Routes, all_layers, layers_of
from depthplug.training.examples import Example, as_batches
from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

_ACTIVITY_TOKENS = 20_000


def best_route(divergence: Callable[[Route], float], full: Route, depth: int, low: int) -> Route:
    """Layer after layer goes, whichever is missed the least. The `low` lowest stay."""
    route = full
    while len(route) > depth:
        shorter = ((*route[:place], *route[place + 1 :]) for place in range(low, len(route)))
        route = min(shorter, key=divergence)
    return route


def activity(model: TranslationModel, routes: Routes, side: int, batches: list[Batch]) -> Tensor:
    """(layers, neurons): the sums of the squared feed-forward outputs along `routes[side]`."""
    encoder = model.encoder.along(layers_of(model.encoder, routes[0]))
    decoder = model.decoder.along(layers_of(model.decoder, routes[1]))
    watched = (encoder, decoder)[side]
    watched.programs = None  # It would not call the hooks.
    sums = torch.zeros(watched.depth, watched.config.ffn_width, device=watched.device)

    def note(place: int, _: nn.Module, inputs: tuple[Tensor]) -> None:
        sums[place] += inputs[0][real].float().square().sum(dim=0)

    with ExitStack() as hooks:
        for place, layer in enumerate(watched.route):
            hook = layer.activation_dropout.register_forward_pre_hook(partial(note, place))
            hooks.enter_context(hook)
        for batch in batches:
            real = (batch.src_tokens, batch.target)[side].ne(watched.pad)
            source = encoder.encode_top(batch.src_tokens)
            if side:
                decoder.decode_top(batch.prev_output_tokens, source)
    return sums


@torch.no_grad()
def starting_blocks(
    teacher: Translator, weights: Mapping[str, Tensor], options: ModelConfig, found: list[Example]
) -> dict[str, Tensor]:
    """The weights of the blocks that the `options` name, cut from the `teacher`'s own `weights`."""
    full = all_layers(teacher.model)
    divergence = cache(Divergence(teacher.model, as_batches(teacher, found, TOKENS)))
    batches = as_batches(teacher, found, _ACTIVITY_TOKENS)
    blocks: dict[str, Tensor] = {}

    def beside_whole(side: int, route: Route) -> Routes:
        return (full[0], route) if side else (route, full[1])

    def cost(side: int, route: Route) -> float:
        return divergence(beside_whole(side, route))

    for side, name in enumerate(STACKS):
        config = options.stack(name)
        for depth in config.exit_blocks:
            shared, width = depth - own_layers(depth, config), config.block_ffn_width
            # Only the lowest layer can read an embedding.
            route = best_route(partial(cost, side), full[side], depth, max(shared, 1))
            logger.info("--%s-depth %d starts from the layers %s", name, depth, route)
            active = [None] * depth
            if width is not None:
                active = list(activity(teacher.model, beside_whole(side, route), side, batches))
            for place, (layer, own) in enumerate(zip(route[shared:], active[shared:], strict=True)):
                copy = copied_layer(weights, f"{name}.layers.{layer - 1}.", width, own)
                blocks |= {f"{name}.blocks.{depth}.{place}.{x}": one for x, one in copy.items()}
    return blocks
