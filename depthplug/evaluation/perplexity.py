"""A model's perplexity and bits per byte."""

import math
from collections.abc import Iterable
from typing import Any

import torch

from depthplug.base.errors import DepthplugError
from depthplug.evaluation.teacher_forcing import Forced
from depthplug.losses.top import top_cross_entropy
from depthplug.nn.model import Model
from depthplug.text.vocabulary import SPECIAL_TYPES


@torch.no_grad()
def perplexity(model: Model, batches: Iterable[Forced], origin: object) -> dict[str, Any]:
    """Over the tokens that are asked for. Bits per byte leave out the special tokens."""
    loss, tokens, text_loss, size = 0.0, 0, 0.0, 0
    *_, top = model.stacks.values()
    for inputs, target, text_bytes in batches:
        terms = top_cross_entropy(*model.parts, inputs, target, {})
        loss, tokens = loss + terms.total.item(), tokens + terms.nll.numel()
        text_loss += terms.nll[0, target[target.ne(top.pad)] >= SPECIAL_TYPES].sum().item()
        size += text_bytes
    check_some(tokens, origin)
    return {
        "tokens": tokens,
        "nll": loss / tokens,
        "perplexity": math.exp(min(loss / tokens, 700)),
        **({"bytes": size, "bits_per_byte": text_loss / math.log(2) / size} if size else {}),
    }


def check_some(tokens: int, origin: object) -> None:
    if not tokens:
        raise DepthplugError(f"{origin} has too little text that fits the model to score a token")
