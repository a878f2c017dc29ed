"""A model's perplexity and bits per byte."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from depthplug.base.errors import DepthplugError
from depthplug.evaluation.teacher_forcing import Forced, translation_batches
from depthplug.losses.top import top_cross_entropy
from depthplug.nn.model import Model
from depthplug.text.vocabulary import SPECIAL_TYPES
from depthplug.translator.api import Translator

_WINDOW = 512


@torch.no_grad()
def perplexity(model: Model, batches: Iterable[Forced], origin: object) -> dict[str, Any]:
    """Over the tokens that are asked for. Bits per byte leave out the special tokens."""
    loss, tokens, text_loss, size = 0.0, 0, 0.0, 0
    *_, top = model.stacks.values()
    for inputs, target, text_bytes, _ in batches:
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


@torch.no_grad()
def by_line(
    model: Model, translator: Translator, pairs: Iterable[Sequence[str] | None]
) -> Iterator[tuple[float, int]]:
    """Each pair's nats a token, and its tokens. One that cannot be scored is the worst of all."""
    stream = (one or ("", "") for one in pairs)
    while window := list(islice(stream, _WINDOW)):
        found = [(math.inf, 0)] * len(window)
        for inputs, target, _, places in translation_batches(translator, window):
            counts = target.ne(translator.model.decoder.pad).sum(dim=1).tolist()
            losses = top_cross_entropy(*model.parts, inputs, target, {}).nll[0].cpu().split(counts)
            for place, own in zip(places, losses, strict=True):
                found[place] = own.mean().item(), len(own)
        yield from found


def check_some(tokens: int, origin: object) -> None:
    if not tokens:
        raise DepthplugError(f"{origin} has too little text that fits the model to score a token")
