"""What the criterions share: the way into the model, and logging."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from fairseq import utils
from fairseq.criterions import FairseqCriterion
from fairseq.logging import metrics
from torch import nn

from depthplug.base.errors import DepthplugError
from depthplug.losses.exits import Batch
from depthplug.losses.top import decoder_inputs
from depthplug.nn import combinations
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.stack import Stack

ResultT = TypeVar("ResultT")
Logs = list[dict[str, Any]]


class DepthCriterion(FairseqCriterion):
    """A label-smoothed loss that needs more than the logits of the last exit.

    Attributes:
        options: its name, and those of its flags that do not combine with everything.
    """

    name: str

    def __init__(
        self, task: Any, sentence_avg: bool, label_smoothing: float, **options: Any
    ) -> None:
        super().__init__(task)
        if not 0 <= label_smoothing < 1:
            raise DepthplugError(f"--label-smoothing {label_smoothing}: must be from 0 to below 1")
        self.sentence_avg = sentence_avg
        self.smoothing = label_smoothing
        self.options = {"criterion": self.name, **options}
        combinations.check(self.options)

    def evaluate(
        self,
        model: nn.Module,
        sample: dict[str, Any],
        objective: Callable[[Batch, Encoder | None, Decoder], ResultT],
    ) -> ResultT:
        """Run `objective` inside the model's forward pass."""
        inputs = sample["net_input"]
        batch = Batch(inputs["src_tokens"], decoder_inputs(inputs), sample["target"])

        def checked(encoder: Encoder | None, top: nn.Module) -> ResultT:
            if not isinstance(top, Decoder):
                raise DepthplugError(f"--criterion {self.name} needs a model with a decoder")
            return objective(batch, encoder, top)

        return self.enter(model, sample, checked)

    def enter(
        self, model: nn.Module, sample: dict[str, Any], objective: Callable[..., ResultT]
    ) -> ResultT:
        """As `evaluate`, for an objective of the model's two parts alone.

        Our tasks check the options before training. Under a stock task, this is the first chance.
        """

        def checked(encoder: Encoder | None, top: nn.Module) -> ResultT:
            parts = {"encoder": encoder, "decoder": top}
            stacks = {name: one.config for name, one in parts.items() if isinstance(one, Stack)}
            combinations.check_stacks(stacks, self.options)
            return objective(encoder, top)

        try:
            return model(**sample["net_input"], objective=checked)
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
        log_perplexity(logging_outputs, "ntokens")
        for key in dict.fromkeys(key for log in logging_outputs for key in log):
            if key.startswith("loss_"):
                log_mean(logging_outputs, key, "ntokens", priority=500)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def cell_key(sample: dict[str, Any], n: int, m: int) -> str:
    """The name in the log of a cell's loss. A language model's cells are its exits."""
    return f"loss_{n}+{m}" if "prev_output_tokens" in sample["net_input"] else f"loss_{m}"


def log_perplexity(logs: Logs, count_key: str) -> None:
    if any(log.get(count_key) for log in logs):
        log_mean(logs, "nll_loss", count_key)
        metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters["nll_loss"].avg))


def log_mean(
    logs: Logs, key: str, count_key: str, *, unit: float = math.log(2), priority: int = 10
) -> None:
    """Log Σ key / Σ count_key in `unit`s, unless nothing was counted."""
    total, count = (float(sum(log.get(name, 0) for log in logs)) for name in (key, count_key))
    if count > 0:
        metrics.log_scalar(key, total / count / unit, count, priority, round=3)
