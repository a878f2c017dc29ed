"""Teacher-forced passes over one sentence: where its output attends, and how likely it is."""

from collections.abc import Sequence

import torch
from torch import Tensor

from depthplug.nn.masks import padded
from depthplug.nn.model import TranslationModel


@torch.inference_mode()
def cross_attention(model: TranslationModel, source: list[int], inputs: list[int]) -> Tensor:
    """(layers, heads, inputs, source time), on the CPU and in fp32."""
    (encoder, decoder), seen = model.parts, list[Tensor]()
    memory = encoder.encode_batch(padded([source], encoder.pad, encoder.device))
    stream, context = decoder.start(padded([inputs], decoder.pad, decoder.device), memory)
    for _ in decoder.walk(stream, context._replace(watch=seen.append), decoder.depth):
        pass
    return torch.cat(seen).cpu()


@torch.inference_mode()
def log_likelihoods(
    model: TranslationModel, source: list[int], targets: Sequence[list[int]], skipped: int
) -> list[float]:
    """Of each target's tokens after the first `skipped`. The first of all is the start symbol."""
    encoder, decoder = model.parts
    memory = encoder.encode_batch(padded([source], encoder.pad, encoder.device))
    tokens = padded(targets, decoder.pad, decoder.device)
    states = decoder.decode_top(tokens[:, :-1], memory.select(tokens.new_zeros(len(tokens))))
    scores = decoder.classify_at(states[:, skipped - 1 :].contiguous(), decoder.depth)
    chosen = tokens[:, skipped:, None]
    own = scores.float().log_softmax(dim=2).gather(2, chosen)
    return own.masked_fill(chosen == decoder.pad, 0).sum(dim=(1, 2)).tolist()
