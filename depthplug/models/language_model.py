"""`depth_transformer_lm`: the decoder alone, without cross-attention."""

from collections.abc import Callable
from typing import Any

from fairseq.data import Dictionary
from fairseq.models import FairseqLanguageModel, register_model
from torch import Tensor

from depthplug.models import architecture, presets
from depthplug.models.adapters import DepthDecoder
from depthplug.models.base import DepthModel, checked_view
from depthplug.models.config import DepthLMConfig
from depthplug.nn.embeddings import embedding_table


@register_model(presets.LM, dataclass=DepthLMConfig)
class DepthLM(DepthModel, FairseqLanguageModel):
    """A causal language model that can stop after any layer.

    Attributes:
        inference_depth, inference_thoughts: for fairseq's commands, which cannot be handed a view.
    """

    flags = DepthLMConfig
    kind = presets.LM
    decoder: DepthDecoder
    inference_depth: int | None = None
    inference_thoughts: int | None = None

    @classmethod
    def from_options(
        cls,
        options: architecture.Options,
        source: Dictionary,
        target: Dictionary,
        pairs: tuple[str, ...] = (),
    ) -> "DepthLM":
        config = architecture.stack_config(options, "decoder")
        table = embedding_table(len(target), config.width, target.pad())
        tied = options["share_decoder_input_output_embed"]
        return cls(DepthDecoder(config, target, table, None, tied=tied))

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        objective: Callable[[None, DepthDecoder], Any] | None = None,
    ) -> Any:
        """As `DepthTransformerModel.forward`. The `objective` gets None for an encoder."""
        return self.decoder(src_tokens) if objective is None else objective(*self.parts)

    @property
    def parts(self) -> tuple[None, DepthDecoder]:
        return None, self.decoder

    def at_depth(self, decoder_depth: int | None) -> "DepthLM":
        """As `DepthTransformerModel.at_depth`."""
        return self._as_view(DepthLM(checked_view(self.decoder, decoder_depth, "decoder")))

    def with_thoughts(self, count: int | None) -> "DepthLM":
        """As `DepthTransformerModel.with_thoughts`."""
        return self._as_view(DepthLM(self.decoder.with_thoughts(count)))

    def prepare_for_inference_(self, cfg: Any = None) -> None:
        """Only now are the gates loaded, which choose the layers."""
        if self.inference_depth is not None:
            self.decoder = self.at_depth(self.inference_depth).decoder
        self.decoder = self.decoder.with_thoughts(self.inference_thoughts)
        super().prepare_for_inference_(cfg)
