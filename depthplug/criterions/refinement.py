"""The `refinement_loss` criterion."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor, nn

from depthplug.base.errors import check_at_least
from depthplug.criterions.base import DepthCriterion
from depthplug.losses.cross_entropy import CrossEntropy
from depthplug.losses.exits import Batch
from depthplug.losses.refinement import refinement_loss
from depthplug.models.config import option
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder


@dataclass
class RefinementConfig(FairseqDataclass):
    label_smoothing: float = option("epsilon of label smoothing", 0.0)
    interleaved_subsets: int = option(
        "train an LRT without thoughts on so many interleaved subsets; 0 is multi-refinement", 0
    )
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("refinement_loss", dataclass=RefinementConfig)
class RefinementCriterion(DepthCriterion):
    """`nll_loss` and `full_loss` are those of the last pass. Validation runs step by step."""

    name = "refinement_loss"

    def __init__(
        self,
        task: Any,
        sentence_avg: bool = False,
        label_smoothing: float = 0.0,
        interleaved_subsets: int = 0,
    ) -> None:
        super().__init__(
            task, sentence_avg, label_smoothing, interleaved_subsets=interleaved_subsets
        )
        check_at_least("interleaved_subsets", interleaved_subsets, 0)
        self.subsets = interleaved_subsets

    def forward(
        self, model: nn.Module, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        terms = self.evaluate(model, sample, self._objective)
        log = {
            "loss": terms.total.detach(),
            "nll_loss": terms.nll[-1].sum(),
            "full_loss": terms.smoothed[-1].sum(),
            "full_ntokens": sample["ntokens"],
            **self.sizes(sample),
        }
        return terms.total, log["sample_size"], log

    def _objective(self, batch: Batch, encoder: Encoder | None, decoder: Decoder) -> CrossEntropy:
        source = None if encoder is None else encoder.encode_top(batch.src_tokens)
        tokens, subsets = batch.prev_output_tokens, self.subsets
        return refinement_loss(
            decoder, source, tokens, batch.target, subsets=subsets, smoothing=self.smoothing
        )
