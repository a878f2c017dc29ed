"""Going on in mid-epoch with other ranks or batch limits, so that each sample still comes once.

fairseq stores only how many batches each rank has had. That says which samples are done only
beside the ranks and the limits of that run, which this module reads from the checkpoint.
"""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from fairseq.data import data_utils, iterators
from fairseq.trainer import Trainer
from numpy.typing import NDArray

logger = logging.getLogger(__name__)

Batches = list[NDArray[np.int64]]
Part = dict[str, Any]
"""What one run did of an epoch: its `limits`, and how many `batches` all its ranks had."""

_LIMITS = "max_tokens", "batch_size", "required_batch_size_multiple"
_EARLIER = "depthplug_earlier"


class _RestOfEpoch(iterators.EpochBatchIterator):
    earlier: list[Part]

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return {**state, _EARLIER: self.earlier} if state["iterations_in_epoch"] else state


def _limits(flags: Any) -> dict[str, Any]:
    return {name: flags.get(name) for name in _LIMITS}


def note_parts(original: Callable[..., Any], trainer: Trainer, *args: Any, **kwargs: Any) -> Any:
    """Where fairseq cannot skip what is done, have it start the epoch anew."""
    extra_state = original(trainer, *args, **kwargs)
    old = getattr(trainer.task, "resumed_batching", None)
    if old and extra_state and (state := extra_state["train_iterator"]).get("iterations_in_epoch"):
        before = old.get("distributed_world_size", 1), _limits(old)
        now = trainer.data_parallel_world_size, _limits(trainer.cfg.dataset)
        if before != now or _EARLIER in state:
            part = {"limits": before[1], "batches": state["iterations_in_epoch"] * before[0]}
            state.update({_EARLIER: [*state.get(_EARLIER, ()), part], "iterations_in_epoch": 0})
    return extra_state


def resume(original: Callable[..., Any], cfg: Any, trainer: Trainer, **kwargs: Any) -> Any:
    extra_state, whole = original(cfg, trainer, **kwargs)
    state = extra_state["train_iterator"] if extra_state else {}
    is_new = cfg.reset_dataloader or (cfg.finetune_from_model and not trainer.get_num_updates())
    if _EARLIER not in state or is_new:
        return extra_state, whole
    parts, now = state[_EARLIER], {"limits": _limits(trainer.cfg.dataset), "batches": 0}
    batches = _batches_left(trainer, whole.epoch, [*parts, now])
    trainer.task.dataset_to_epoch_iter.clear()  # Its iterator would give this epoch again.
    if not batches:
        return extra_state, trainer.get_train_iterator(whole.epoch + 1, **kwargs)
    logger.info("%d batches of epoch %d are left for these ranks", len(batches), whole.epoch)
    kept = "seed", "num_shards", "shard_id", "num_workers", "epoch", "buffer_size"
    options = {name: getattr(whole, name) for name in (*kept, "skip_remainder_batch")}
    rest = _RestOfEpoch(whole.dataset, whole.collate_fn, batches, disable_shuffling=True, **options)
    rest.earlier = parts
    return extra_state, rest


def _batches_left(trainer: Trainer, epoch: int, parts: list[Part]) -> Batches:
    """In the order of training. They are cut anew only where the limits change."""
    batches: Batches = []
    for before, part in zip([None, *parts], parts, strict=False):
        if before is None or before["limits"] != part["limits"]:
            whole = _iterator(trainer, epoch, limits := part["limits"])
            if before is None:
                batches = list(whole.frozen_batches)
            elif batches:
                by_length = np.concatenate(whole.frozen_batches)
                left = by_length[np.isin(by_length, np.concatenate(batches))]
                batches = list(whole.dataset.batch_by_size(left, *map(limits.get, _LIMITS)))
            if epoch > trainer.cfg.dataset.curriculum:
                with data_utils.numpy_seed(whole.seed + epoch):
                    np.random.shuffle(batches)
        batches = batches[part["batches"] :]
    return batches


def _iterator(trainer: Trainer, epoch: int, limits: dict[str, Any]) -> Any:
    """The whole epoch, as a run with these limits has it."""
    flags, own, dummy = trainer.cfg.dataset, _limits(trainer.cfg.dataset), trainer._dummy_batch
    try:
        flags.update(limits)
        return trainer.get_train_iterator(epoch, load_dataset=False, disable_iterator_cache=True)
    finally:
        flags.update(own)
        trainer.reset_dummy_batch(dummy)
