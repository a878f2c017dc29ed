"""First weights with which a translation model aligns its two sentences from the start.

The idea is the mimetic initialisation of Trockman and Kolter 2023 (arXiv 2305.09828), which they
apply to self-attention.
"""

import torch
from torch import nn

from depthplug.nn.attention import CrossAttention
from depthplug.nn.decoder import Decoder

_QUERY_GAIN, _VALUE_GAIN = 0.9, 0.8


@torch.no_grad()
def start_mimetically(decoder: Decoder) -> None:
    """Cross-attention then looks at similar states, as those of near places are, and copies them.

    A classifier that is the embedding table would at first predict the token that it has just read.
    So every other gain of the last norm is made negative, which hides that token but no copy.
    """
    signs = torch.ones(decoder.config.width, device=decoder.device, dtype=decoder.dtype)
    is_tied = decoder.output_projection.weight is decoder.embed_tokens.weight
    if is_tied and (gains := getattr(decoder.layer_norm, "weight", None)) is not None:
        signs[1::2] = -1
        gains.mul_(signs)
    for one in decoder.modules():
        if isinstance(one, CrossAttention) and one.k_proj.in_features == len(signs):
            queries = nn.init.orthogonal_(one.q_proj.weight, _QUERY_GAIN)
            values = queries.new_empty(len(queries), len(signs))
            nn.init.orthogonal_(values, _VALUE_GAIN)
            groups = -1, one.heads.group, one.heads.width  # The first head of each is mimicked.
            for linear, weight in (one.k_proj, queries), (one.v_proj, values):
                linear.weight.copy_(weight.unflatten(0, groups)[:, 0].flatten(0, 1))
            one.out_proj.weight.copy_(signs[:, None] * values.t() * decoder.residual.output_gain)
