"""How much each layer counts: the chance of its gate, and the size of its gradient."""

import math
from collections.abc import Iterable
from typing import Any

from depthplug.evaluation.perplexity import check_some
from depthplug.evaluation.teacher_forcing import Forced
from depthplug.losses.top import top_cross_entropy
from depthplug.nn.gates import select_layers
from depthplug.nn.model import Model


def posteriors(model: Model) -> dict[str, Any]:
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


def gradient_norms(model: Model, batches: Iterable[Forced], origin: object) -> dict[str, Any]:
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
    for inputs, target, *_ in batches:
        gates = {name: one.expand(len(target), -1) for name, one in chances.items()}
        terms = top_cross_entropy(*model.parts, inputs, target, gates)
        terms.total.backward()
        loss, tokens = loss + terms.total.item(), tokens + terms.nll.numel()
    check_some(tokens, origin)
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
