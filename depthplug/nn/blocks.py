"""Exit blocks: layers of its own on top of a shallow decoder depth, so that the rest can be frozen.

The idea is Balcony's (Jamialahmadi et al. 2025, arXiv 2503.05005). A depth counts its block too.
"""

from typing import cast

from torch import nn

from depthplug.base.errors import DepthplugError
from depthplug.nn.config import StackConfig
from depthplug.nn.layers import Layer

NONE, EVEN = "none", "even"


def parse_depths(text: str, layers: int) -> tuple[int, ...]:
    """The value of --exit-blocks, ascending."""
    parts = [] if text == NONE else text.replace(" ", "").split(",")
    if not all(one.isdecimal() and 0 < int(one) < layers for one in parts):
        raise DepthplugError(
            f"--exit-blocks {text}: must be depths below the decoder's {layers}, as in 2,3, or none"
        )
    return tuple(sorted(set(map(int, parts))))


def own_layers(depth: int, most: int) -> int:
    """The lowest layer is shared where there is room: a copy of it learns nothing more."""
    return min(most, max(depth - 1, 1))


def spread(depth: int, most: int, layers: int) -> list[int]:
    """The layers, from 0, in the middles of equal parts of those that a block stands in for."""
    own = own_layers(depth, most)
    shared = depth - own
    if not shared:
        return [0]  # No other can read an embedding.
    return [shared + (layers - shared) * (2 * place + 1) // (2 * own) for place in range(own)]


def parse_copies(
    text: str, depths: tuple[int, ...], most: int, layers: int
) -> dict[int, list[int]]:
    """The value of --exit-block-copies: by depth, the layers, from 0, that a new block copies."""
    spaced = {depth: spread(depth, most, layers) for depth in depths}
    if text == EVEN:
        return spaced
    parts, count = text.replace(" ", "").split(","), sum(map(len, spaced.values()))
    if len(parts) != count or not all(one.isdecimal() and 0 < int(one) <= layers for one in parts):
        raise DepthplugError(
            f"--exit-block-copies {text}: must be {count} layers from 1 to {layers}, or {EVEN}"
        )
    given = iter(parts)
    return {depth: [int(next(given)) - 1 for _ in own] for depth, own in spaced.items()}


class ExitBlocks(nn.ModuleDict):
    """By depth. Their layers are numbered on from the stack's, so each has a place in the cache."""

    def __init__(self, config: StackConfig, source_width: int | None) -> None:
        super().__init__()
        index = config.layers
        for depth in config.exit_blocks:
            places = range(index, index := index + own_layers(depth, config.block_layers))
            self[str(depth)] = nn.ModuleList(Layer(config, one, source_width) for one in places)

    def at(self, depth: int | None) -> list[Layer]:
        """A depth without a block has no such layers."""
        return list(cast(nn.ModuleList, self[str(depth)])) if str(depth) in self else []  # type: ignore[arg-type]
