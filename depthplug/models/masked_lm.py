"""`depth_masked_lm`: the encoder alone, which predicts hidden tokens."""

from fairseq.models import FairseqEncoderModel, register_model

from depthplug.models.base import DepthModel
from depthplug.models.config import DepthMaskedLMConfig
from depthplug.nn.model import MaskedModel


@register_model(MaskedModel.kind, dataclass=DepthMaskedLMConfig)
class DepthMaskedLM(DepthModel, MaskedModel, FairseqEncoderModel):
    flags = DepthMaskedLMConfig
