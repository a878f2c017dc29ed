"""`depth_transformer` and its presets."""

from typing import Any

import torch
from fairseq.models import FairseqEncoderDecoderModel, register_model, register_model_architecture

from depthplug.kernels import native
from depthplug.kernels.packing import pack, projections
from depthplug.models.base import DepthModel
from depthplug.models.config import DepthTransformerConfig
from depthplug.nn import presets
from depthplug.nn.model import TranslationModel


@register_model("depth_transformer", dataclass=DepthTransformerConfig)
class DepthTransformerModel(DepthModel, TranslationModel, FairseqEncoderDecoderModel):
    flags = DepthTransformerConfig
    _learner: str | None = None  # the one part of the decoder that trains
    _rounded = False

    def freeze_all_but(self, part: str) -> None:
        """The "halting" or the "blocks". The rest runs without dropout, as it will in decoding."""
        self.requires_grad_(False)
        getattr(self.decoder, part).requires_grad_(True)
        self._learner = part
        self.train(self.training)

    def train(self, mode: bool = True) -> "DepthTransformerModel":
        super().train(mode)
        if self._learner is not None:
            super().train(False)
            getattr(self.decoder, self._learner).train(mode)
        self.training = mode
        return self

    def forward(self, *inputs: Any, **more: Any) -> Any:
        """On a CPU, what is frozen under exit blocks runs in int8, which saves most of its time."""
        if self._learner == "blocks" and not self._rounded:
            self._rounded, is_fp32 = True, self.decoder.dtype == torch.float32
            if is_fp32 and self.decoder.device.type == "cpu" and native.library() is not None:
                self.int8 = True
                pack(self)
                for one in projections(self.decoder.blocks):
                    one.kernel = None
        return super().forward(*inputs, **more)


for _preset in sorted(presets.PRESETS.keys() - presets.KINDS.keys()):
    # The names alone: hydra never calls these functions, so `build_model` applies the presets.
    register_model_architecture("depth_transformer", _preset)(lambda args: None)
