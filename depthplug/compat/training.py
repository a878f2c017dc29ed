"""Workarounds for fairseq's data loading and trainer."""

import atexit
import threading
import time
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from fairseq.data import data_utils, iterators, token_block_dataset
from fairseq.distributed import utils as distributed_utils
from fairseq.nan_detector import NanDetector
from fairseq.optim.fp16_optimizer import FP16Optimizer

from depthplug.compat.wrapping import wrap


def _keep_the_last_batch(
    original: Callable[..., Any], indices: Any, *args: Any, **kwargs: Any
) -> Any:
    """The pip build drops it if --required-batch-size-multiple does not divide its size.

    Validation and fairseq's decoding commands would then leave out sentences without a word.
    """
    if not isinstance(indices, np.ndarray):
        indices = np.fromiter(indices, dtype=np.int64)
    batches = original(indices, *args, **kwargs)
    rest = indices[sum(map(len, batches)) :]
    return [*batches, rest] if len(rest) else batches


def _wait_for_loaders() -> None:
    """Python's exit aborts the process if fairseq's loading thread is still inside PyTorch.

    One with a full queue is about to block for good, which is harmless. Each validation that
    --max-valid-steps cuts short leaves such a thread, so they share one wait.
    """
    start = time.monotonic()
    for thread in threading.enumerate():
        if isinstance(thread, iterators.BackgroundConsumer):
            thread.join(start + (0.2 if thread._queue.full() else 5) - time.monotonic())


def _hook_for_nan(original: Callable[..., Any], detector: NanDetector, module: Any) -> None:
    """Its backward hook searches an output for a tensor by indexing, which fails on ours."""
    if type(module).__module__.startswith("depthplug."):
        detector.fhooks.append(module.register_forward_hook(detector.fhook_fn))
    else:
        original(detector, module)


def _torchrun_without_gpus(original: Callable[..., Any], cfg: Any) -> None:
    """Under torchrun, fairseq-fixed divides the rank by the number of GPUs, which may be zero."""
    try:
        original(cfg)
    except ZeroDivisionError:
        cfg.distributed_no_spawn = True  # its one remaining step


def _fp16_optimizer(
    original: Callable[..., Any], cfg: Any, params: list[torch.Tensor], **kwargs: Any
) -> Any:
    """--fp16 keeps its flat fp32 copy of the weights by CUDA device, which a CPU does not have."""
    if params[0].device.type == "cpu":
        cfg.common.fp16_no_flatten_grads = True
    return original(cfg, params, **kwargs)


wrap(data_utils, "batch_by_size", _keep_the_last_batch)
wrap(distributed_utils, "_infer_torch_distributed_launch_init", _torchrun_without_gpus)
wrap(FP16Optimizer, "build_optimizer", _fp16_optimizer, static=True)
wrap(NanDetector, "add_hooks", _hook_for_nan)
atexit.register(_wait_for_loaders)
# `--sample-break-mode eos` needs `np.compat.long`, which NumPy 2 lacks.
token_block_dataset.np = SimpleNamespace(**{**vars(np), "compat": SimpleNamespace(long=int)})
# PyTorch prefers cuDNN's attention for half precision on recent GPUs. That builds a plan for
# each new shape, and most batches have one.
torch.backends.cuda.enable_cudnn_sdp(False)
# fairseq calls this deprecated context manager in every training step.
warnings.filterwarnings("ignore", message=r"`torch\.cuda\.amp\.autocast")
