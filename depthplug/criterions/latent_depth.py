"""The `latent_depth_loss` criterion."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Optional

from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor, nn

from depthplug.base.errors import DepthplugError, check_at_least, flag
from depthplug.criterions.base import DepthCriterion, Logs, log_mean, log_perplexity
from depthplug.losses.latent import Schedule, expected_depth, gate_terms, selected_depth
from depthplug.losses.top import top_cross_entropy
from depthplug.models.config import option
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.gates import Gates
from depthplug.nn.masked_head import MaskedHead

_PRIORS = {"uniform": 0.5, "aggregated": None}
_PLAIN_FIGURES = (
    *("gate_kl", "gate_distance", "kl_weight", "depth_weight"),
    *(f"{kind}_{stack}" for stack in ("encoder", "decoder") for kind in ("expected", "selected")),
)


@dataclass
class LatentDepthConfig(FairseqDataclass):
    label_smoothing: float = option("epsilon of label smoothing", 0.0)
    gate_temperature: float = option("of the gates' Gumbel-sigmoid", 5.0)
    gate_prior: str = option(
        "uniform, aggregated (the pairs' mean posterior), or the chance of using a layer", "uniform"
    )
    gate_soft_updates: int = option("gates are soft for so many updates, and then hard", 500)
    gate_anneal_updates: int = option(
        "then the KL weight rises over so many updates, and then the depth weight", 5000
    )
    gate_kl_weight: float = option("of the KL term", 0.1)
    gate_depth_weight: float = option("of the distance from the target depth", 0.1)
    gate_encoder_target: Optional[float] = option("the wanted expected depth of a gated encoder")
    gate_decoder_target: Optional[float] = option("the wanted expected depth of a gated decoder")
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("latent_depth_loss", dataclass=LatentDepthConfig)
class LatentDepthCriterion(DepthCriterion):
    """CE + n · (β KL + λ D). Validation runs the selected layers, and its loss is CE alone."""

    name = "latent_depth_loss"

    def __init__(self, cfg: LatentDepthConfig, task: Any) -> None:
        super().__init__(
            task,
            cfg.sentence_avg,
            cfg.label_smoothing,
            gate_encoder_target=cfg.gate_encoder_target,
            gate_decoder_target=cfg.gate_decoder_target,
        )
        for name in "gate_soft_updates", "gate_anneal_updates":
            check_at_least(name, getattr(cfg, name), 0)
        for name in "gate_kl_weight", "gate_depth_weight":
            if not 0 <= (value := getattr(cfg, name)) < math.inf:
                raise DepthplugError(f"{flag(name)} {value}: must be 0 or more")
        if not 0 < cfg.gate_temperature < math.inf:
            raise DepthplugError(f"--gate-temperature {cfg.gate_temperature}: must be above 0")
        self.temperature = cfg.gate_temperature
        self.prior = _prior(str(cfg.gate_prior))
        self.targets = {"encoder": cfg.gate_encoder_target, "decoder": cfg.gate_decoder_target}
        self.schedule = Schedule(
            cfg.gate_soft_updates,
            cfg.gate_anneal_updates,
            cfg.gate_kl_weight,
            cfg.gate_depth_weight,
        )

    def forward(
        self, model: nn.Module, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """In training, `sample` has the number of its "update", and may have each row's "pairs"."""
        if model.training and "update" not in sample:
            raise DepthplugError(f"--criterion {self.name} needs a --task that starts with depth_")
        loss, log = self.enter(model, sample, partial(self._objective, sample))
        size = len(sample["target"]) if self.sentence_avg else log["predicted"]
        return loss, size, {**log, **self.sizes(sample), "sample_size": size}

    def _objective(
        self, sample: dict[str, Any], encoder: Encoder | None, top: Decoder | MaskedHead
    ) -> tuple[Tensor, dict[str, Any]]:
        target, training, update = sample["target"], top.training, sample.get("update", 0)
        pairs = sample.get("pairs", target.new_zeros(len(target)))
        gated, drawn = self._gates(encoder, top), {}
        if training:
            hard = self.schedule.is_hard(update)
            for name, gates in gated.items():
                drawn[name] = gates.draw(self.temperature, hard=hard)[pairs].to(gates.weight.dtype)
        terms = top_cross_entropy(encoder, top, sample["net_input"], target, drawn, self.smoothing)

        figures: dict[str, Any] = {"gate_kl": 0, "gate_distance": 0}
        for name, gates in gated.items():
            logits = gates.logits
            tokens = pairs.new_zeros(len(logits)).index_add_(
                0, pairs, target.ne(self.padding_idx).sum(1)
            )
            kl, distance = gate_terms(logits, tokens, self.prior, self.targets[name])
            figures["gate_kl"] += kl
            figures["gate_distance"] += distance
            figures[f"expected_{name}"] = expected_depth(logits)
            figures[f"selected_{name}"] = selected_depth(logits)
        loss, count = terms.total, terms.nll.numel()
        if training:
            beta, lambda_ = figures["kl_weight"], figures["depth_weight"] = self.schedule.weights(
                update
            )
            loss = loss + count * (beta * figures["gate_kl"] + lambda_ * figures["gate_distance"])
        log = {key: count * value for key, value in figures.items()}
        log.update(loss=loss, ce_loss=terms.total, nll_loss=terms.nll.sum(), predicted=count)
        return loss, {k: v.detach() if isinstance(v, Tensor) else v for k, v in log.items()}

    def _gates(self, encoder: Encoder | None, top: Decoder | MaskedHead) -> dict[str, Gates]:
        """By stack, checked against the targets."""
        stacks = {
            "encoder": None if encoder is None else encoder.gates,
            "decoder": top.gates if isinstance(top, Decoder) else None,
        }
        gated = {name: one for name, one in stacks.items() if one is not None}
        for name, gates in gated.items():
            target, layers = self.targets[name], gates.weight.size(1)
            if target is not None and not 1 <= target <= layers:
                raise DepthplugError(f"--gate-{name}-target {target:g}: must be from 1 to {layers}")
        return gated

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        """The losses are in bits, as fairseq's are, and the KL term in nats."""
        log_mean(logging_outputs, "loss", "sample_size")
        log_mean(logging_outputs, "ce_loss", "predicted")
        log_perplexity(logging_outputs, "predicted")
        for key in _PLAIN_FIGURES:
            if any(key in log for log in logging_outputs):
                log_mean(logging_outputs, key, "predicted", unit=1, priority=20)


def _prior(text: str) -> float | None:
    if text in _PRIORS:
        return _PRIORS[text]
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise DepthplugError(f"--gate-prior {text}: must be uniform, aggregated, or between 0 and 1")
