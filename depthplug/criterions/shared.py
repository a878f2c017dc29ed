"""What the criterions share: the way into the model, and logging."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from fairseq import utils
from fairseq.criterions import FairseqCriterion
from fairseq.logging import metrics
from torch import nn

from depthplug.errors import DepthplugError
from depthplug.losses.exits import Batch
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder

ResultT = TypeVar("ResultT")
Logs = list[dict[str, Any]]


class DepthCriterion(FairseqCriterion):
    """A label-smoothed loss over several exits."""

    name: str

    def __init__(self, task: Any, sentence_avg: bool, label_smoothing: float) -> None:
        super().__init__(task)
        if not 0 <= label_smoothing < 1:
            raise DepthplugError(f"--label-smoothing {label_smoothing}: must be from 0 to below 1")
        self.sentence_avg = sentence_avg
        self.smoothing = label_smoothing

    def evaluate(
        self,
        model: nn.Module,
        sample: dict[str, Any],
        objective: Callable[[Batch, Encoder, Decoder], ResultT],
    ) -> ResultT:
        """Run `objective` inside the model's forward pass."""
        inputs = sample["net_input"]
        batch = Batch(inputs["src_tokens"], inputs["prev_output_tokens"], sample["target"])
        try:
            return model(**inputs, objective=partial(objective, batch))
        except TypeError as error:
            if "'objective'" not in str(error):
                raise
            raise DepthplugError(
                f"--criterion {self.name} needs --task depth_translation "
                "or --arch depth_transformer"
            ) from error

    def sizes(self, sample: dict[str, Any]) -> dict[str, Any]:
        """The counts that every log holds."""
        tokens, sentences = sample["ntokens"], len(sample["target"])
        size = sentences if self.sentence_avg else tokens
        return {"ntokens": tokens, "nsentences": sentences, "sample_size": size}

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        """Log in bits, as fairseq does."""
        log_mean(logging_outputs, "loss", "sample_size")
        log_mean(logging_outputs, "full_loss", "full_ntokens")
        log_mean(logging_outputs, "nll_loss", "ntokens")
        metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters["nll_loss"].avg))
        for key in dict.fromkeys(key for log in logging_outputs for key in log):
            if key.startswith("loss_"):
                log_mean(logging_outputs, key, "ntokens", priority=500)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def log_mean(
    logs: Logs, key: str, count_key: str, *, unit: float = math.log(2), priority: int = 10
) -> None:
    """Log Σ key / Σ count_key in `unit`s, unless nothing was counted."""
    total, count = (float(sum(log.get(name, 0) for log in logs)) for name in (key, count_key))
    if count > 0:
        metrics.log_scalar(key, total / count / unit, count, priority, round=3)
