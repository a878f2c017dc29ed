"""One Transformer layer, for either stack."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depthplug.nn.attention import Attention, CrossAttention, SelfAttention
from depthplug.nn.cache import DecoderCache, LayerCache
from depthplug.nn.config import StackConfig
from depthplug.nn.dropout import Dropout
from depthplug.nn.feedback import Memory
from depthplug.nn.projection import Projection
from depthplug.nn.residuals import Residual, Site, Stream
from depthplug.nn.rows import Rows


def _relu_squared(states: Tensor) -> Tensor:
    return F.relu(states).square()


def _identity(states: Tensor) -> Tensor:
    return states


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": partial(F.relu, inplace=True),
    "relu_squared": _relu_squared,
    "gelu": F.gelu,
    "gelu_accurate": partial(F.gelu, approximate="tanh"),
    "gelu_fast": partial(F.gelu, approximate="tanh"),
    "swish": F.silu,
    "tanh": torch.tanh,
    "linear": _identity,
}


RMS_EPSILON = 1e-6


def new_norm(config: StackConfig) -> nn.Module:
    return nn.RMSNorm(config.width, RMS_EPSILON) if config.rms_norm else nn.LayerNorm(config.width)


@dataclass(frozen=True)
class Source:
    """An encoder exit.

    Attributes:
        states: (batch, source time, source width).
        mask: (batch, 1, 1, source time).
        padded: False if the mask is known to hide nothing.
    """

    states: Tensor
    mask: Tensor
    padded: bool = True

    @property
    def hiding(self) -> Tensor | None:
        """The mask, if attention needs it. Its fastest kernels take none."""
        return self.mask if self.padded else None

    def select(self, rows: Tensor) -> "Source":
        return Source(
            self.states.index_select(0, rows), self.mask.index_select(0, rows), self.padded
        )

    def mean(self) -> Tensor:
        """(batch, source width), over the positions that are no padding."""
        real = self.mask[:, 0, 0, :, None].eq(0)
        # Divided first, so that the sum cannot overflow in fp16.
        return (self.states.masked_fill(~real, 0) / real.sum(dim=1, keepdim=True)).sum(dim=1)


@dataclass(frozen=True)
class Context:
    """What all layers of one walk see beside the stream.

    With `rows`, the stream holds only those hypotheses, and all else is of the whole batch.
    With (batch, layers) `gates`, every layer runs, and they scale what it writes.
    A later loop's keys and values are `offset` places further on in the cache.
    A mask is `biased` once it has a stack's relative positions in it.
    `watch` is given the `shares` of each cross-attention.
    """

    mask: Tensor | None
    source: Source | None = None
    cache: DecoderCache | None = None
    rows: Rows | None = None
    gates: Tensor | None = None
    memory: Memory | None = None
    offset: int = 0
    biased: bool = False
    watch: Callable[[Tensor], None] | None = None

    def select(self, sentences: Tensor) -> "Context":
        """Of a walk over whole texts, for some rows of its batch."""
        assert self.mask is not None
        source = self.source and self.source.select(sentences)
        return Context(self.mask.index_select(0, sentences), source)

    def caches(self, index: int) -> tuple[LayerCache, LayerCache] | tuple[None, None]:
        """Where a layer keeps its own keys and values, and where the source's."""
        if self.cache is None:
            return None, None
        return self.cache.layers[index + self.offset], self.cache.layers[index]


class Layer(nn.Module):
    """Self-attention, cross-attention if there is a source, and a feed-forward network."""

    def __init__(self, config: StackConfig, index: int, source_width: int | None) -> None:
        super().__init__()
        self.self_attn = SelfAttention(config)
        self.self_attn_layer_norm = new_norm(config)
        norms = [self.self_attn_layer_norm]
        if source_width is not None:
            self.encoder_attn = CrossAttention(config, source_width)
            self.encoder_attn_layer_norm = new_norm(config)
            norms.append(self.encoder_attn_layer_norm)
        self.fc1 = nn.Linear(config.width, config.ffn_width)
        self.fc2 = nn.Linear(config.ffn_width, config.width)
        self.gate: Projection | None = None
        if config.gated_ffn:
            self.fc_gate = nn.Linear(config.width, config.ffn_width)
            self.gate = Projection(self.fc_gate)
        self.final_layer_norm = new_norm(config)
        norms.append(self.final_layer_norm)

        self.dropout = Dropout(config.dropout)
        self.activation_dropout = Dropout(config.activation_dropout)
        self.activation = ACTIVATIONS[config.activation]
        self.expand = Projection(self.fc1)
        self.contract = Projection(self.fc2)
        self._place(index, norms)

    @torch.no_grad()
    def scale_weights(self, inner: float, output: float) -> None:
        """Those of the values and the FFN's first matrix, and of each sublayer's last."""
        attentions = (one for one in self.children() if isinstance(one, Attention))
        for first, last in (
            *((one.v_proj, one.out_proj) for one in attentions),
            (self.fc1, self.fc2),
        ):
            first.weight.mul_(inner)
            last.weight.mul_(output)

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
        sites = self.sites
        if context.gates is not None:
            sites = [replace(one, gate=context.gates[:, self.index, None, None]) for one in sites]
        (own, shared), rows = context.caches(self.index), context.rows
        arguments: tuple[Any, ...] = context.mask, own, rows
        if (memory := context.memory) is not None:
            stream = memory.inject(self.index, stream)
            arguments = *arguments, memory.feed(self.index)
        stream = residual.around_self_attention(stream, sites[0], self.self_attn, *arguments)
        if (source := context.source) is not None:

            def attend(states: Tensor) -> Tensor:
                if context.watch is not None:
                    context.watch(self.encoder_attn.shares(states, source.states))
                return self.encoder_attn(states, source.states, source.hiding, shared, rows)

            stream = residual.around(stream, sites[1], attend)
        return residual.around(stream, sites[-1], self.feed_forward)

    def remember(self, stream: Stream, residual: Residual[Any], context: Context) -> None:
        """Do only what later tokens need of this layer: store the keys and values of `stream`."""
        own, _ = context.caches(self.index)
        assert own is not None
        self.self_attn.remember(residual.read(stream, self.sites[0]), own)

    def feed_forward(self, states: Tensor) -> Tensor:
        """(batch, time, width) to the same."""
        # On flat rows the projection is no view, so ReLU can work in place at no cost to autograd.
        hidden = self.activation(self.expand(rows := states.flatten(0, 1)))
        if self.gate is not None:
            hidden = hidden * self.gate(rows)
        return self.contract(self.activation_dropout(hidden)).view_as(states)
