"""The weights with which exit blocks start: copies of the model's own layers, perhaps narrower."""

from collections.abc import Mapping

import torch
from torch import Tensor

from depthplug.kernels.matrices import Panels, floats_of
from depthplug.nn.blocks import EVEN, parse_copies
from depthplug.nn.model_config import STACKS, ModelConfig

Weights = Mapping[str, Tensor | Panels]


def copied_layer(
    weights: Weights, origin: str, width: int | None, activity: Tensor | None = None
) -> dict[str, Tensor]:
    """Of the layer whose names start with `origin`, with the `width` neurons that write the most.

    Args:
        activity: (neurons,), their squared outputs on some text. Without it, that is guessed.
    """
    own = {
        name.removeprefix(origin): floats_of(one)
        for name, one in weights.items()
        if name.startswith(origin)
    }
    if width is None:
        return own
    reading, writing = (own[f"{one}.weight"].float().square() for one in ("fc1", "fc2"))
    activity = reading.sum(dim=1) if activity is None else activity.to(writing)
    kept = torch.topk(activity * writing.sum(dim=0), width).indices.sort().values
    inputs = {name: one[kept] for name, one in own.items() if name.startswith(("fc1.", "fc_gate."))}
    return {**own, **inputs, "fc2.weight": own["fc2.weight"][:, kept]}


def new_blocks(options: ModelConfig, weights: Weights) -> dict[str, Tensor]:
    """All that the `options` name, from the `weights` of a model without them."""
    found: dict[str, Tensor] = {}
    for stack in STACKS:
        config = options.stack(stack)
        copies = parse_copies(options.exit_block_copies if stack == "decoder" else EVEN, config)
        for depth, layers in copies.items():
            for place, layer in enumerate(layers):
                own = copied_layer(weights, f"{stack}.layers.{layer}.", config.block_ffn_width)
                found |= {f"{stack}.blocks.{depth}.{place}.{x}": one for x, one in own.items()}
    return found
