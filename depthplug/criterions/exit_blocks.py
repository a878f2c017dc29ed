"""The `exit_block_loss` criterion."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor, nn

from depthplug.base.errors import check_at_least, check_between
from depthplug.criterions.base import DepthCriterion, Logs, log_mean
from depthplug.losses.blocks import MATCHING, TYPES, block_losses
from depthplug.losses.exits import Batch
from depthplug.models.config import option
from depthplug.nn.blocks import trained_cells
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder


@dataclass
class ExitBlockConfig(FairseqDataclass):
    exit_block_types: int = option("the softmax is over so many likely types of a batch", TYPES)
    exit_block_targets: float = option(
        "the share of the loss that is the targets' own, beside full depth's predictions", 0.0
    )
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("exit_block_loss", dataclass=ExitBlockConfig)
class ExitBlockCriterion(DepthCriterion):
    """How far the exit blocks are from full depth, on average."""

    name = "exit_block_loss"

    def __init__(
        self,
        task: Any,
        sentence_avg: bool = False,
        exit_block_types: int = TYPES,
        exit_block_targets: float = 0.0,
    ) -> None:
        super().__init__(task, sentence_avg, 0.0)
        check_at_least("exit_block_types", exit_block_types, 2)
        check_between("exit_block_targets", exit_block_targets, 0, 1)
        self.types, self.share = exit_block_types, exit_block_targets

    def forward(
        self, model: nn.Module, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        log = self.sizes(sample)

        def objective(batch: Batch, encoder: Encoder | None, decoder: Decoder) -> Tensor:
            assert encoder is not None
            found = block_losses(encoder, decoder, batch, self.types)
            cells = trained_cells(encoder.config, decoder.config)
            for (n, m), one, same in zip(cells, found.divergences, found.agreements, strict=True):
                name = f"{n}+{m}" if encoder.config.exit_blocks else m
                log.update({f"loss_{name}": one.detach(), f"agreement_{name}": same})
            predictions = found.divergences.lerp(found.nll, self.share)
            return (predictions + MATCHING * found.distances).mean()

        loss = self.evaluate(model, sample, objective)
        return loss, log["sample_size"], {**log, "loss": loss.detach()}

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        log_mean(logging_outputs, "loss", "sample_size")
        for key in dict.fromkeys(key for log in logging_outputs for key in log):
            if key.startswith("loss_"):
                log_mean(logging_outputs, key, "ntokens", priority=500)
            elif key.startswith("agreement_"):
                log_mean(logging_outputs, key, "ntokens", unit=1, priority=600)
