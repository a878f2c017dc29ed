"""The `exit_oracle_loss` criterion."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Optional

import torch
from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from omegaconf import II
from torch import Tensor, nn

from depthplug.base.errors import DepthplugError, check_at_least, flag
from depthplug.criterions.base import DepthCriterion, Logs, cell_key, log_mean
from depthplug.losses.adaptive import AdaptiveLoss, AdaptiveResult
from depthplug.losses.cell_weights import parse_exit_weights
from depthplug.losses.exits import Batch, full_source
from depthplug.models.config import option
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder

_MODES = ChoiceEnum(["aligned", "mixed"])
_ORACLES = ChoiceEnum(["correctness", "likelihood"])
_DEFAULT_PATHS = 6


@dataclass
class ExitOracleCriterionConfig(FairseqDataclass):
    label_smoothing: float = option("epsilon of label smoothing", 0.0)
    exit_mode: _MODES = option(  # type: ignore[valid-type]
        "aligned: one pass with a loss at every exit; mixed: passes along random paths of exits",
        "aligned",
    )
    exit_paths: Optional[int] = option(f"paths in mixed training; default {_DEFAULT_PATHS}")
    exit_weights: Optional[str] = option(
        "in aligned training, a weight for each exit as in '1,1,2', or a power of its depth as "
        "in 'n^-0.5'; default all 1"
    )
    exit_gradient_scale: Optional[float] = option(
        "in aligned training, gamma: a layer's own loss against all later ones; default off"
    )
    exit_oracle: _ORACLES = option(  # type: ignore[valid-type]
        "the score by which the halting classifier's target exit is chosen", "correctness"
    )
    exit_lambda: float = option("the oracle's price of a layer; larger gives earlier exits", 0.1)
    exit_sigma: float = option("how far a token's oracle looks at its neighbours", 0.0)
    exit_alpha: Optional[float] = option("weight of the halting classifier's loss; default 1")
    exit_chunk_size: Optional[int] = option(
        "tokens whose logits are held at once; the default suits the device"
    )
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("exit_oracle_loss", dataclass=ExitOracleCriterionConfig)
class ExitOracleCriterion(DepthCriterion):
    """Trains every decoder exit, and the halting classifier if there is one.

    Validation is always aligned.
    """

    name = "exit_oracle_loss"

    def __init__(
        self,
        task: Any,
        sentence_avg: bool = False,
        label_smoothing: float = 0.0,
        exit_mode: str = "aligned",
        exit_paths: int | None = None,
        exit_weights: str | None = None,
        exit_gradient_scale: float | None = None,
        exit_oracle: str = "correctness",
        exit_lambda: float = 0.1,
        exit_sigma: float = 0.0,
        exit_alpha: float | None = None,
        exit_chunk_size: int | None = None,
    ) -> None:
        super().__init__(
            task,
            sentence_avg,
            label_smoothing,
            exit_mode=str(exit_mode),
            exit_paths=exit_paths,
            exit_weights=exit_weights,
            exit_gradient_scale=exit_gradient_scale,
            exit_alpha=exit_alpha,
            exit_sigma=exit_sigma,
        )
        for name, count in ("exit_paths", exit_paths), ("exit_chunk_size", exit_chunk_size):
            if count is not None:
                check_at_least(name, count, 1)
        sizes = {"exit_lambda": exit_lambda, "exit_sigma": exit_sigma, "exit_alpha": exit_alpha}
        for name, size in sizes.items():
            if size is not None and not 0 <= size < math.inf:
                raise DepthplugError(f"{flag(name)} {size}: must be 0 or more")
        if exit_gradient_scale is not None and not 0 < exit_gradient_scale < math.inf:
            raise DepthplugError(f"--exit-gradient-scale {exit_gradient_scale}: must be above 0")
        self.paths = (exit_paths or _DEFAULT_PATHS) if str(exit_mode) == "mixed" else None
        self.weight_rule = exit_weights
        self._loss = partial(
            AdaptiveLoss,
            smoothing=label_smoothing,
            chunk_rows=exit_chunk_size,
            gamma=exit_gradient_scale,
            alpha=1.0 if exit_alpha is None else exit_alpha,
            oracle=str(exit_oracle),
            sigma=exit_sigma,
            penalty=exit_lambda,
        )

    def forward(
        self, model: nn.Module, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        result, n = self.evaluate(model, sample, self._objective)
        log = {"loss": result.loss.detach(), "nll_loss": result.nll, **self.sizes(sample)}
        if result.exit_losses is not None:
            log.update(full_loss=result.exit_losses[-1], full_ntokens=sample["ntokens"])
            if not model.training:
                losses = enumerate(result.exit_losses.tolist(), 1)
                log.update({cell_key(sample, n, m): loss for m, loss in losses})
        if (halting := result.halting) is not None:
            log.update(
                exit_loss=halting.loss,
                oracle_exit=halting.oracle_exits,
                average_exit=halting.chosen_exits,
                halting_ntokens=sample["ntokens"],
            )
        return result.loss, log["sample_size"], log

    def _objective(
        self, batch: Batch, encoder: Encoder | None, decoder: Decoder
    ) -> tuple[AdaptiveResult, int]:
        """The loss, and the encoder's depth."""
        depth, exits = 0 if encoder is None else encoder.config.layers, decoder.config.layers
        loss = self._loss(weights=parse_exit_weights(self.weight_rule, exits))
        source = full_source(encoder, batch)
        if self.paths is None or not decoder.training:
            return loss.aligned(decoder, source, batch), depth
        shape = self.paths, *batch.target.shape
        paths = torch.randint(1, exits + 1, shape, device=batch.target.device)
        return loss.mixed(decoder, source, batch, paths), depth

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        super().reduce_metrics(logging_outputs)
        log_mean(logging_outputs, "exit_loss", "halting_ntokens")
        for key in "oracle_exit", "average_exit":
            log_mean(logging_outputs, key, "halting_ntokens", unit=1)
