"""`depth_transformer_lm`: the decoder alone, without cross-attention."""

from typing import Any

from fairseq.models import FairseqLanguageModel, register_model

from depthplug.models.base import DepthModel
from depthplug.models.config import DepthLMConfig
from depthplug.nn.model import LanguageModel


@register_model(LanguageModel.kind, dataclass=DepthLMConfig)
class DepthLM(DepthModel, LanguageModel, FairseqLanguageModel):
    """A causal language model that can stop after any layer.

    Attributes:
        inference_depth, inference_thoughts: for fairseq's commands, which cannot be handed a view.
    """

    flags = DepthLMConfig
    inference_depth: int | None = None
    inference_thoughts: int | None = None

    def prepare_for_inference_(self, cfg: Any = None) -> None:
        """Only now are the gates loaded, which choose the layers."""
        if self.inference_depth is not None:
            self.decoder = self.at_depth(self.inference_depth).decoder
        self.decoder = self.decoder.with_thoughts(self.inference_thoughts)
        super().prepare_for_inference_(cfg)
