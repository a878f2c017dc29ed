"""fairseq's trainer has no hooks, so these are all of them. Other tasks' runs stay as they are."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from depthplug.compat import monitoring, resuming, stopping
from depthplug.compat.wrapping import wrap
from depthplug.formats.opening import is_foreign
from depthplug.nn.model import tables_of

TABLES = "tables"
"""Under SOAP, the `param_group` of the embeddings. --fp16 copies that attribute."""


class HookedTask(FairseqTask):
    """`resumed_batching` has the ranks and the limits of the run that it goes on with."""

    resumed_batching: dict[str, Any] | None = None

    def adopt_optimizer(self, optimizer: Any, model: Any) -> None:
        """It gets the one that updates the fp32 weights, once that is built."""


def _begin(original: Callable[..., Any], trainer: Trainer, cfg: Any, task: Any, *rest: Any) -> None:
    if isinstance(task, HookedTask):
        monitoring.prepare(cfg)
    original(trainer, cfg, task, *rest)


def _build_optimizer(original: Callable[..., Any], trainer: Trainer) -> None:
    if trainer.cfg.optimizer._name == "soap":  # It must see each weight's shape.
        trainer.cfg.common.fp16_no_flatten_grads = True
        for table in tables_of(trainer.model):
            vars(table)["param_group"] = TABLES
    original(trainer)
    if isinstance(trainer.task, HookedTask):
        built = trainer._optimizer
        trainer.task.adopt_optimizer(getattr(built, "fp32_optimizer", built), trainer.model)


def _load(original: Callable[..., Any], cfg: Any, trainer: Trainer, **kwargs: Any) -> Any:
    """Building our model has loaded the weights of one that fairseq cannot read."""
    start = isinstance(trainer.task, HookedTask) and cfg.finetune_from_model
    if start and is_foreign(Path(start)):
        cfg.finetune_from_model = None
    extra_state, trainer.epoch_itr = resuming.resume(original, cfg, trainer, **kwargs)
    if start and not trainer.get_num_updates():
        trainer._previous_training_time = 0  # The start's own time would use up a budget.
    return extra_state, trainer.epoch_itr


def _next_epoch(original: Callable[..., Any], trainer: Trainer, *args: Any, **kwargs: Any) -> Any:
    trainer.epoch_itr = original(trainer, *args, **kwargs)
    return trainer.epoch_itr


def _step(original: Callable[..., Any], trainer: Trainer, *args: Any, **kwargs: Any) -> Any:
    if isinstance(trainer.task, HookedTask) and hasattr(trainer, "epoch_itr"):
        return stopping.train_step(original, trainer, *args, **kwargs)
    return original(trainer, *args, **kwargs)


wrap(checkpoint_utils, "load_checkpoint", _load)
wrap(Trainer, "__init__", _begin)
wrap(Trainer, "_build_optimizer", _build_optimizer)
wrap(Trainer, "get_train_iterator", _next_epoch)
wrap(Trainer, "load_checkpoint", resuming.note_parts)
wrap(Trainer, "train_step", _step)
