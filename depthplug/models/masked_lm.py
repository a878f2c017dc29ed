"""`depth_masked_lm`: the encoder alone, which predicts hidden tokens."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch.nn.functional as F
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderModel, register_model
from torch import Tensor

from depthplug.models import architecture, presets
from depthplug.models.adapters import DepthEncoder
from depthplug.models.base import DepthModel, checked_view
from depthplug.models.config import DepthMaskedLMConfig
from depthplug.nn.embeddings import embedding_table
from depthplug.nn.masked_head import MaskedHead

MASK = "<mask>"


@register_model(presets.MASKED_LM, dataclass=DepthMaskedLMConfig)
class DepthMaskedLM(DepthModel, FairseqEncoderModel):
    """Its classifier is its embedding."""

    flags = DepthMaskedLMConfig
    kind = presets.MASKED_LM
    encoder: DepthEncoder

    def __init__(self, encoder: DepthEncoder, head: MaskedHead) -> None:
        super().__init__(encoder)
        self.lm_head = head

    @classmethod
    def from_options(
        cls,
        options: architecture.Options,
        source: Dictionary,
        target: Dictionary,
        pairs: tuple[str, ...] = (),
    ) -> "DepthMaskedLM":
        source.add_symbol(MASK)  # As fairseq's task does, if there is one.
        config = replace(architecture.stack_config(options, "encoder"), decoder_layers=0)
        table = embedding_table(len(source), config.width, source.pad())
        return cls(DepthEncoder(config, source, table), MaskedHead(config))

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        masked_tokens: Tensor | None = None,
        objective: Callable[[DepthEncoder, MaskedHead], Any] | None = None,
        **_: Tensor,
    ) -> Any:
        """(batch, time) tokens to `(logits, extra)`, of the `masked_tokens` alone if given.

        The `objective` is that of `DepthTransformerModel.forward`. Some versions of fairseq's
        task pass further inputs, for other models.
        """
        if objective is not None:
            return objective(*self.parts)
        states = self.encoder(src_tokens).states
        states = self.lm_head(states if masked_tokens is None else states[masked_tokens])
        return F.linear(states, self.encoder.embed_tokens.weight), {}

    @property
    def parts(self) -> tuple[DepthEncoder, MaskedHead]:
        return self.encoder, self.lm_head

    def at_depth(self, encoder_depth: int | None) -> "DepthMaskedLM":
        """As `DepthTransformerModel.at_depth`."""
        encoder = checked_view(self.encoder, encoder_depth, "encoder")
        return self._as_view(DepthMaskedLM(encoder, self.lm_head))
