"""A model's gates, its gradient by layer, and its perplexity."""

import math
from collections.abc import Iterable
from typing import Any

import torch

from depthplug.analysis.teacher_forcing import Forced
from depthplug.base.errors import DepthplugError
from depthplug.losses.top import top_cross_entropy
from depthplug.models.base import DepthModel
from depthplug.nn.gates import select_layers
from depthplug.text.vocabulary import SPECIAL_TYPES


def posteriors(model: DepthModel) -> dict[str, Any]:
    """For each gated stack and pair, the chance of each layer and those selected, from 1."""
    return {
        name: {
            "posteriors": stack.gates.logits.sigmoid().tolist(),
            "selected": [
                [layer + 1 for layer in select_layers(row)] for row in stack.gates.logits.tolist()
            ],
        }
        for name, stack in model.stacks.items()
        if stack.gates is not None
    }


def gradient_norms(model: DepthModel, batches: Iterable[Forced], origin: object) -> dict[str, Any]:
    """Of the mean loss of a token, for each layer's weights.

    There is no dropout. A gate is its posterior, which is its mean in training.
    """
    model.zero_grad()
    chances = {
        name: stack.gates.logits[stack.chosen_pair()].detach().sigmoid().to(stack.dtype)
        for name, stack in model.stacks.items()
        if stack.gates is not None
    }
    loss, tokens = 0.0, 0
    for inputs, target, _ in batches:
        gates = {name: one.expand(len(target), -1) for name, one in chances.items()}
        terms = top_cross_entropy(*model.parts, inputs, target, gates)
        terms.total.backward()
        loss, tokens = loss + terms.total.item(), tokens + terms.nll.numel()
    _check_some(tokens, origin)
    norms = {
        name: [
            math.hypot(
                *(float(one.grad.norm()) for one in layer.parameters() if one.grad is not None)
            )
            / tokens
            for layer in stack.layers
        ]
        for name, stack in model.stacks.items()
    }
    model.zero_grad()
    return {"tokens": tokens, "nll": loss / tokens, "gradient_norms": norms}


@torch.no_grad()
def perplexity(model: DepthModel, batches: Iterable[Forced], origin: object) -> dict[str, Any]:
    """Over the tokens that are asked for. Bits per byte leave out the special tokens."""
    loss, tokens, text_loss, size = 0.0, 0, 0.0, 0
    *_, top = model.stacks.values()
    for inputs, target, text_bytes in batches:
        terms = top_cross_entropy(*model.parts, inputs, target, {})
        loss, tokens = loss + terms.total.item(), tokens + terms.nll.numel()
        text_loss += terms.nll[0, target[target.ne(top.pad)] >= SPECIAL_TYPES].sum().item()
        size += text_bytes
    _check_some(tokens, origin)
    return {
        "tokens": tokens,
        "nll": loss / tokens,
        "perplexity": math.exp(min(loss / tokens, 700)),
        **({"bytes": size, "bits_per_byte": text_loss / math.log(2) / size} if size else {}),
    }


def _check_some(tokens: int, origin: object) -> None:
    if not tokens:
        raise DepthplugError(f"{origin} has too little text that fits the model to score a token")
