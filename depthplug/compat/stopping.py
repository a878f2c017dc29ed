"""Ending a training run well: with a checkpoint when it is told to stop, and never past its end."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.trainer import Trainer

from depthplug.base.cluster import STOP_FILE
from depthplug.base.errors import DepthplugError

logger = logging.getLogger(__name__)

_SIGNALS = signal.SIGUSR1, signal.SIGTERM
_BY_FILE = -1  # Any other reason is a signal's number.
_received: list[int] = []


def _on_signal(number: int, _: object) -> None:
    """Slurm sends SIGTERM to every process, and torchrun sends its ranks another."""
    _received.append(number)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # PyTorch's would raise for a dead data loader.


def _listen() -> None:
    """Only in fairseq's own commands, and only for signals that nothing else handles."""
    is_command = os.path.basename(sys.argv[0]).startswith("fairseq-")
    if is_command and threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _on_signal)


def _reason(trainer: Trainer) -> int:
    """0 to go on. All ranks get the same answer, whichever of them was told."""
    asked = os.path.exists(os.environ.get(STOP_FILE, ""))
    reasons = [int(asked), _received[0] if _received else 0]
    if trainer.data_parallel_world_size > 1:
        shared = torch.tensor(reasons, device=trainer.device)
        torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
        reasons = shared.tolist()
    return _BY_FILE if reasons[0] else reasons[1]


def train_step(original: Callable[..., Any], trainer: Trainer, *args: Any, **kwargs: Any) -> Any:
    """The process ends only when the next update would begin, so fairseq validates as usual."""
    if reason := getattr(trainer, "reason_to_stop", 0):
        if trainer.data_parallel_world_size > 1:
            torch.distributed.barrier()  # Rank 0 may still be writing.
        logger.info("stopped after %d updates; a rerun resumes", trainer.get_num_updates())
        raise SystemExit(0 if reason == _BY_FILE else 128 + reason)
    if 0 < trainer.cfg.optimization.max_update <= trainer.get_num_updates():
        return None  # fairseq would add an update to a finished run.
    _listen()
    try:
        result = original(trainer, *args, **kwargs)
    except FloatingPointError as error:
        cause = " ".join(str(error).split())[:200]
        raise DepthplugError(
            f"training diverged in update {trainer.get_num_updates() + 1} ({cause}): "
            "try a lower --lr, more --warmup-updates, or --clip-norm"
        ) from error
    if not getattr(trainer, "reason_to_stop", 0) and (reason := _reason(trainer)):
        trainer.reason_to_stop = reason
        checkpoint_utils.save_checkpoint(trainer.cfg.checkpoint, trainer, trainer.epoch_itr, None)
    return result
