"""The `nxm_loss` criterion."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from omegaconf import II
from torch import Tensor, nn

from depthplug.base.errors import DepthplugError, check_at_least
from depthplug.criterions.base import DepthCriterion, cell_key
from depthplug.losses.cell_weights import parse_cell_weights
from depthplug.losses.exits import Batch
from depthplug.losses.nxm import NxMLoss, NxMResult
from depthplug.models.config import option
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder

_MODES = ChoiceEnum(["exact", "sampled"])


@dataclass
class NxMCriterionConfig(FairseqDataclass):
    label_smoothing: float = option("epsilon of label smoothing", 0.0)
    nxm_mode: _MODES = option(  # type: ignore[valid-type]
        "exact: a decoder pass for each encoder depth; "
        "sampled: one pass, in which each sentence draws an encoder depth",
        "exact",
    )
    nxm_weights: Optional[str] = option(
        "cell weights as rules N+M=WEIGHT, such as '*+1=0,6+6=5', or 'focused' for nearly all on "
        "full depth, a third of the decoder and its first layer; default all 1"
    )
    nxm_exits_per_token: Optional[int] = option(
        "in sampled mode, a sentence draws only K exits, and runs no higher layer; default all"
    )
    nxm_passes: int = option("in sampled mode, the encoder depths that each sentence draws", 1)
    nxm_distill: float = option(
        "the share of a cell's target that is the deepest cell's prediction", 0.0
    )
    nxm_chunk_size: Optional[int] = option(
        "tokens whose logits are held at once; the default suits the device"
    )
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("nxm_loss", dataclass=NxMCriterionConfig)
class NxMCriterion(DepthCriterion):
    """The weighted mean of the losses of all cells. Validation is always exact."""

    name = "nxm_loss"

    def __init__(
        self,
        task: Any,
        sentence_avg: bool = False,
        label_smoothing: float = 0.0,
        nxm_mode: str = "exact",
        nxm_weights: str | None = None,
        nxm_exits_per_token: int | None = None,
        nxm_chunk_size: int | None = None,
        nxm_passes: int = 1,
        nxm_distill: float = 0.0,
    ) -> None:
        super().__init__(
            task,
            sentence_avg,
            label_smoothing,
            nxm_mode=str(nxm_mode),
            nxm_exits_per_token=nxm_exits_per_token,
            nxm_passes=nxm_passes,
        )
        if nxm_chunk_size is not None:
            check_at_least("nxm_chunk_size", nxm_chunk_size, 1)
        if nxm_exits_per_token is not None:
            check_at_least("nxm_exits_per_token", nxm_exits_per_token, 1)
        check_at_least("nxm_passes", nxm_passes, 1)
        if not 0 <= nxm_distill <= 1:
            raise DepthplugError(f"--nxm-distill {nxm_distill}: must be from 0 to 1")
        self.distillation = nxm_distill
        self.passes = nxm_passes
        self.sampled = str(nxm_mode) == "sampled"
        self.weight_rules = nxm_weights
        self.exits_per_token = nxm_exits_per_token
        self.chunk_rows = nxm_chunk_size

    def forward(
        self, model: nn.Module, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        result = self.evaluate(model, sample, self._objective)
        log = {
            "loss": result.loss.detach(),
            "nll_loss": result.nll,
            "full_loss": result.cell_losses[-1, -1],
            "full_ntokens": result.cell_tokens[-1, -1],
            **self.sizes(sample),
        }
        if not model.training:
            for n, row in enumerate(result.cell_losses.tolist(), 1):
                log.update({cell_key(sample, n, m): loss for m, loss in enumerate(row, 1)})
        return result.loss, log["sample_size"], log

    def _objective(self, batch: Batch, encoder: Encoder | None, decoder: Decoder) -> NxMResult:
        rows = 1 if encoder is None else len(encoder.layers)
        weights = parse_cell_weights(self.weight_rules, rows, len(decoder.layers))
        if self.distillation and not weights[-1][-1]:
            raise DepthplugError("--nxm-distill needs a weight above 0 on the deepest cell")
        distillation = self.distillation if decoder.training else 0.0
        loss = NxMLoss(weights, self.smoothing, self.chunk_rows, distillation)
        if self.sampled and decoder.training:
            return loss.sampled(
                encoder, decoder, batch, exits_per_token=self.exits_per_token, passes=self.passes
            )
        return loss.exact(encoder, decoder, batch, every_cell=not decoder.training)
