"""`depth_transformer` and its presets."""

from typing import Any

import torch
from fairseq.models import FairseqEncoderDecoderModel, register_model, register_model_architecture
from torch import nn

from depthplug.kernels import native
from depthplug.kernels.packing import pack, projections
from depthplug.models.base import DepthModel
from depthplug.models.config import DepthTransformerConfig
from depthplug.nn import presets
from depthplug.nn.model import TranslationModel


@register_model("depth_transformer", dataclass=DepthTransformerConfig)
class DepthTransformerModel(DepthModel, TranslationModel, FairseqEncoderDecoderModel):
    flags = DepthTransformerConfig
    _learner: str | None = None  # the name of the stacks' one part that trains
    _rounded = False

    def _learning(self, part: str) -> list[nn.Module]:
        return [getattr(one, part) for one in self.parts if hasattr(one, part)]

    def freeze_all_but(self, part: str) -> None:
        """The "halting" or the "blocks". The rest runs without dropout, as it will in decoding."""
        self.requires_grad_(False)
        for one in self._learning(part):
            one.requires_grad_(True)
        self._learner = part
        self.train(self.training)

    def train(self, mode: bool = True) -> "DepthTransformerModel":
        super().train(mode)
        if self._learner is not None:
            super().train(False)
            for one in self._learning(self._learner):
                one.train(mode)
        self.training = mode
        return self

    def forward(self, *inputs: Any, **more: Any) -> Any:
        """On a CPU, what is frozen under exit blocks runs in int8, which saves most of its time."""
        if self._learner == "blocks" and not self._rounded:
            self._rounded, is_fp32 = True, self.decoder.dtype == torch.float32
            if is_fp32 and self.decoder.device.type == "cpu" and native.library() is not None:
                self.int8 = True
                pack(self)
                for one in projections(nn.ModuleList(self._learning("blocks"))):
                    one.kernel = None
        return super().forward(*inputs, **more)


for _preset in sorted(presets.PRESETS.keys() - presets.KINDS.keys()):
    # The names alone: hydra never calls these functions, so `build_model` applies the presets.
    register_model_architecture("depth_transformer", _preset)(lambda args: None)
