"""Exit blocks: layers of its own on top of a shallow depth, so that the rest can be frozen.

The idea is Balcony's (Jamialahmadi et al. 2025, arXiv 2503.05005). A depth counts its block too.
"""

from dataclasses import replace
from itertools import zip_longest
from typing import cast

from torch import nn

from depthplug.base.errors import DepthplugError, flag
from depthplug.nn.config import StackConfig
from depthplug.nn.layers import Layer

NONE, EVEN = "none", "even"
FLAGS = {"encoder": "encoder_blocks", "decoder": "exit_blocks"}
"""By stack, the option that lists the depths of its blocks."""
Copies = dict[int, list[int]]
"""By depth, the layers, from 0, that a new block's layers start as."""


def parse_depths(text: str, layers: int, stack: str) -> tuple[int, ...]:
    """The value of one of the `FLAGS`, ascending."""
    parts = [] if text == NONE else text.replace(" ", "").split(",")
    if not all(one.isdecimal() and 0 < int(one) < layers for one in parts):
        raise DepthplugError(
            f"{flag(FLAGS[stack])} {text}: must be depths below the {stack}'s {layers}, "
            "as in 2,3, or none"
        )
    return tuple(sorted(set(map(int, parts))))


def own_layers(depth: int, config: StackConfig) -> int:
    """The lowest layer is shared where there is room, unless a copy of it would be narrower."""
    return min(config.block_layers, depth if config.block_ffn_width else max(depth - 1, 1))


def spread(depth: int, config: StackConfig) -> list[int]:
    """The layers, from 0, in the middles of equal parts of those that a block stands in for."""
    own = own_layers(depth, config)
    first = [0] * (own == depth)  # No other can read an embedding.
    low, count = max(depth - own, 1), own - len(first)
    return first + [low + (config.layers - low) * (2 * x + 1) // (2 * count) for x in range(count)]


def parse_copies(text: str, config: StackConfig) -> Copies:
    """The value of --exit-block-copies."""
    spaced, layers = {depth: spread(depth, config) for depth in config.exit_blocks}, config.layers
    if text == EVEN:
        return spaced
    parts, count = text.replace(" ", "").split(","), sum(map(len, spaced.values()))
    if len(parts) != count or not all(one.isdecimal() and 0 < int(one) <= layers for one in parts):
        raise DepthplugError(
            f"--exit-block-copies {text}: must be {count} layers from 1 to {layers}, or {EVEN}"
        )
    given = iter(parts)
    return {depth: [int(next(given)) - 1 for _ in own] for depth, own in spaced.items()}


def trained_cells(encoder: StackConfig, decoder: StackConfig) -> list[tuple[int, int]]:
    """The depths that learn together, paired from the shallowest on.

    A decoder block that is left over gets the whole encoder, and an encoder block the deepest one.
    """
    encoders, decoders = encoder.exit_blocks, decoder.exit_blocks
    return [(n or encoder.layers, m or decoders[-1]) for n, m in zip_longest(encoders, decoders)]


class ExitBlocks(nn.ModuleDict):
    """By depth. Their layers are numbered on from the stack's, so each has a place in the cache."""

    def __init__(self, config: StackConfig, source_width: int | None) -> None:
        super().__init__()
        index = config.layers
        narrow = replace(config, ffn_width=config.block_ffn_width or config.ffn_width)
        for depth in config.exit_blocks:
            places = range(index, index := index + own_layers(depth, config))
            self[str(depth)] = nn.ModuleList(Layer(narrow, one, source_width) for one in places)

    def at(self, depth: int | None) -> list[Layer]:
        """A depth without a block has no such layers."""
        return list(cast(nn.ModuleList, self[str(depth)])) if str(depth) in self else []  # type: ignore[arg-type]
