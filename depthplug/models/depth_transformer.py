"""`depth_transformer` and its presets."""

from fairseq.models import FairseqEncoderDecoderModel, register_model, register_model_architecture

from depthplug.models.base import DepthModel
from depthplug.models.config import DepthTransformerConfig
from depthplug.nn import presets
from depthplug.nn.model import TranslationModel


@register_model("depth_transformer", dataclass=DepthTransformerConfig)
class DepthTransformerModel(DepthModel, TranslationModel, FairseqEncoderDecoderModel):
    flags = DepthTransformerConfig
    _frozen = False

    def freeze_all_but_halting(self) -> None:
        """The frozen stacks also run without dropout, as they will when decoding."""
        self.check_combines({"exit_freeze_model": True})
        assert self.decoder.halting is not None
        self.requires_grad_(False)
        self.decoder.halting.requires_grad_(True)
        self._frozen = True
        self.train(self.training)

    def train(self, mode: bool = True) -> "DepthTransformerModel":
        super().train(mode)
        if self._frozen:
            super().train(False)
        self.training = mode
        return self


for _preset in sorted(presets.PRESETS.keys() - presets.KINDS.keys()):
    # The names alone: hydra never calls these functions, so `build_model` applies the presets.
    register_model_architecture("depth_transformer", _preset)(lambda args: None)
