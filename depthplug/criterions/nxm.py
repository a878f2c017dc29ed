"""The `nxm_loss` criterion."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Optional

from fairseq import utils
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor, nn

from depthplug.errors import DepthplugError, check_at_least
from depthplug.losses.cell_weights import parse_cell_weights
from depthplug.losses.nxm import Batch, NxMLoss, NxMResult
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder

_MODES = ChoiceEnum(["exact", "sampled"])


@dataclass
class NxMCriterionConfig(FairseqDataclass):
    label_smoothing: float = field(default=0.0, metadata={"help": "epsilon of label smoothing"})
    nxm_mode: _MODES = field(  # type: ignore[valid-type]
        default="exact",
        metadata={
            "help": "exact: a decoder pass for each encoder depth; "
            "sampled: one pass, in which each sentence draws an encoder depth"
        },
    )
    nxm_weights: Optional[str] = field(
        default=None,
        metadata={"help": "cell weights as rules N+M=WEIGHT, such as '*+1=0,6+6=5'; default all 1"},
    )
    nxm_exits_per_token: Optional[int] = field(
        default=None,
        metadata={"help": "in sampled mode, classify a token at only K random exits; default all"},
    )
    nxm_chunk_size: Optional[int] = field(
        default=None,
        metadata={"help": "tokens whose logits are held at once; the default suits the device"},
    )
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("nxm_loss", dataclass=NxMCriterionConfig)
class NxMCriterion(FairseqCriterion):
    """The weighted mean of the losses of all cells. Validation is always exact."""

    def __init__(
        self,
        task: Any,
        sentence_avg: bool = False,
        label_smoothing: float = 0.0,
        nxm_mode: str = "exact",
        nxm_weights: str | None = None,
        nxm_exits_per_token: int | None = None,
        nxm_chunk_size: int | None = None,
    ) -> None:
        super().__init__(task)
        if not 0 <= label_smoothing < 1:
            raise DepthplugError(f"--label-smoothing {label_smoothing}: must be from 0 to below 1")
        if nxm_chunk_size is not None:
            check_at_least("nxm_chunk_size", nxm_chunk_size, 1)
        if nxm_exits_per_token is not None:
            check_at_least("nxm_exits_per_token", nxm_exits_per_token, 1)
            if str(nxm_mode) != "sampled":
                raise DepthplugError("--nxm-exits-per-token needs --nxm-mode sampled")
        self.sentence_avg = sentence_avg
        self.smoothing = label_smoothing
        self.sampled = str(nxm_mode) == "sampled"
        self.weight_rules = nxm_weights
        self.exits_per_token = nxm_exits_per_token
        self.chunk_rows = nxm_chunk_size

    def forward(
        self, model: nn.Module, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        inputs, target = sample["net_input"], sample["target"]
        batch = Batch(inputs["src_tokens"], inputs["prev_output_tokens"], target)
        try:
            result = model(**inputs, objective=partial(self._objective, batch))
        except TypeError as error:
            if "'objective'" not in str(error):
                raise
            raise DepthplugError(
                "--criterion nxm_loss needs --task depth_translation or --arch depth_transformer"
            ) from error

        sample_size = len(target) if self.sentence_avg else sample["ntokens"]
        log = {
            "loss": result.loss.detach(),
            "nll_loss": result.nll,
            "full_loss": result.cell_losses[-1, -1],
            "full_ntokens": result.cell_tokens[-1, -1],
            "ntokens": sample["ntokens"],
            "nsentences": len(target),
            "sample_size": sample_size,
        }
        if not model.training:
            for n, row in enumerate(result.cell_losses.tolist(), 1):
                log.update({f"loss_{n}+{m}": loss for m, loss in enumerate(row, 1)})
        return result.loss, sample_size, log

    def _objective(self, batch: Batch, encoder: Encoder, decoder: Decoder) -> NxMResult:
        weights = parse_cell_weights(self.weight_rules, len(encoder.layers), len(decoder.layers))
        loss = NxMLoss(weights, self.smoothing, self.chunk_rows)
        if self.sampled and decoder.training:
            return loss.sampled(encoder, decoder, batch, exits_per_token=self.exits_per_token)
        return loss.exact(encoder, decoder, batch, every_cell=not decoder.training)

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        """Log in bits, as fairseq does."""

        def log_mean(key: str, count_key: str, priority: int = 10) -> None:
            total, count = (
                float(sum(log.get(name, 0) for log in logging_outputs)) for name in (key, count_key)
            )
            if count > 0:
                metrics.log_scalar(key, total / count / math.log(2), count, priority, round=3)

        log_mean("loss", "sample_size")
        log_mean("full_loss", "full_ntokens")
        log_mean("nll_loss", "ntokens")
        metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters["nll_loss"].avg))
        for key in dict.fromkeys(key for log in logging_outputs for key in log):
            if key.startswith("loss_"):
                log_mean(key, "ntokens", priority=500)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
