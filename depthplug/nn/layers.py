"""One Transformer layer, for either stack."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from depthplug.nn.attention import Attention, CrossAttention, SelfAttention
from depthplug.nn.config import StackConfig
from depthplug.nn.context import Context
from depthplug.nn.dropout import Dropout
from depthplug.nn.norms import new_norm
from depthplug.nn.ops import ops
from depthplug.nn.projection import Projection
from depthplug.nn.residuals import Residual, Site, Stream


class Layer(nn.Module):
    """Self-attention, cross-attention if there is a source, and a feed-forward network."""

    def __init__(self, config: StackConfig, index: int, source_width: int | None) -> None:
        super().__init__()
        is_gap = config.rotary_gap and (index + 1) % config.rotary_gap == 0
        self.self_attn = SelfAttention(replace(config, rotary_base=0) if is_gap else config)
        self.self_attn_layer_norm = new_norm(config)
        norms = [self.self_attn_layer_norm]
        self.has_source = source_width is not None
        if source_width is not None:
            self.encoder_attn = CrossAttention(config, source_width)
            self.encoder_attn_layer_norm = new_norm(config)
            norms.append(self.encoder_attn_layer_norm)
        self.fc1 = nn.Linear(config.width, config.ffn_width, config.bias)
        self.fc2 = nn.Linear(config.ffn_width, config.width, config.bias)
        self.gate: Projection | None = None
        if config.gated_ffn:
            self.fc_gate = nn.Linear(config.width, config.ffn_width, config.bias)
            self.gate = Projection(self.fc_gate)
        self.final_layer_norm = new_norm(config)
        norms.append(self.final_layer_norm)

        self.dropout = Dropout(config.dropout)
        self.activation_dropout = Dropout(config.activation_dropout)
        self.activation = config.activation
        self._is_plain = config.activation == "relu" and not (
            config.gated_ffn or config.activation_dropout
        )
        self.expand = Projection(self.fc1)
        self.contract = Projection(self.fc2)
        self._place(index, norms)
        for one in self.modules() if config.init_std else ():
            if isinstance(one, nn.Linear):
                nn.init.normal_(one.weight, std=config.init_std)

    @torch.no_grad()
    def scale_weights(self, inner: float, output: float) -> None:
        """Those of the values and the FFN's first matrices, and of each sublayer's last."""
        attentions = (one for one in self.children() if isinstance(one, Attention))
        for first, last in (
            *((one.v_proj, one.out_proj) for one in attentions),
            (self.fc1, self.fc2),
        ):
            first.weight.mul_(inner)
            last.weight.mul_(output)
        if self.gate is not None:
            self.fc_gate.weight.mul_(inner)

    def repeated_at(self, index: int) -> "Layer":
        """The same weights at another depth, with its own place in the cache.

        This is the recurrent stacking of Dabre, Rubino and Fujita 2020 (arXiv 2002.08614).
        """
        layer = copy.copy(self)
        layer._place(index, [site.norm for site in self.sites])
        return layer

    def _place(self, index: int, norms: Sequence[nn.Module]) -> None:
        self.index = index
        self.sites = [
            Site(index, index * len(norms) + place, norm, self.dropout)
            for place, norm in enumerate(norms)
        ]

    def forward(self, stream: Stream, residual: Residual[Any], context: Context) -> Stream:
        sites, index = self.sites, self.index
        if context.gates is not None:
            sites = [replace(one, gate=context.gates[:, index, None, None]) for one in sites]
        if self.self_attn.places_heads:
            place = partial(self.self_attn.place, context, queries=False, keys=True)
            sites = [*sites[:-1], replace(sites[-1], place_keys=place)]
        if context.memory is not None:
            stream = context.memory.inject(index, stream)
        stream = residual.around_self_attention(stream, sites[0], self.self_attn, context, index)
        if self.has_source:
            stream = residual.around(
                stream, sites[1], lambda states: self.encoder_attn(states, context, index)
            )
        return residual.around(stream, sites[-1], self.feed_forward)

    def remember(self, stream: Stream, residual: Residual[Any], context: Context) -> None:
        """Do only what later tokens need of this layer: store the keys and values of `stream`."""
        pairs = self.self_attn.project_pairs(residual.read(stream, self.sites[0]))
        context.own_keys(self.index, self.self_attn.place(context, pairs, False, True))

    def feed_forward(self, states: Tensor) -> Tensor:
        """(batch, time, width) to the same."""
        if self.training and self._is_plain:
            return ops().relu_network(states, self.expand, self.contract)
        hidden = ops().activate(self.activation, self.expand(states))
        if self.gate is not None:
            hidden = hidden * self.gate(states)
        return self.contract(self.activation_dropout(hidden))
