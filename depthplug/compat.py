"""Every workaround for a fairseq or PyTorch version, each with its reason.

Numbers are issues of facebookresearch/fairseq.
"""

import argparse
import atexit
import collections
import functools
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace, TracebackType
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils, scoring, utils
from fairseq.data import data_utils, iterators, token_block_dataset
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.logging import meters, metrics
from fairseq.nan_detector import NanDetector
from fairseq.ngram_repeat_block import NGramRepeatBlock
from fairseq.optim.fp16_optimizer import FP16Optimizer
from omegaconf import DictConfig, OmegaConf

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import inherit_access, needing_room
from depthplug.formats import pickles
from depthplug.formats.checksums import check_archive

_TEXT_LIBRARIES = "langcodes", "sacremoses", "sentencepiece", "sentencex", "subword_nmt"


@functools.cache
def apply() -> None:
    """Put all workarounds in place, once."""
    _allow_plain_data_in_checkpoints()
    _lend_numpy_compat()
    checkpoint_utils.torch = _TorchForOldConfigs()
    wrap(checkpoint_utils, "load_checkpoint_to_cpu", _load_checkpoint)
    wrap(checkpoint_utils, "load_model_ensemble_and_task", _load_ensemble)
    wrap(checkpoint_utils, "torch_persistent_save", _save_checkpoint)
    wrap(data_utils, "batch_by_size", _keep_the_last_batch)
    wrap(distributed_utils, "broadcast_object", _broadcast_object)
    wrap(distributed_utils, "_infer_torch_distributed_launch_init", _torchrun_without_gpus)
    wrap(FP16Optimizer, "build_optimizer", _fp16_optimizer, static=True)
    wrap(metrics, "state_dict", _metrics_state)
    wrap(PathManager, "copy", _copy_atomically, static=True)
    wrap(NGramRepeatBlock, "_no_repeat_ngram", _block_ngrams)
    wrap(NanDetector, "add_hooks", _hook_for_nan)
    wrap(utils, "split_paths", _split_paths)
    wrap(scoring, "build_scorer", _build_scorer)
    wrap(sys, "excepthook", _report_in_one_line)
    atexit.register(_wait_for_loaders)
    # PyTorch prefers cuDNN's attention for half precision on recent GPUs. That builds a plan for
    # each new shape, and most batches and decoding steps have one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # fairseq calls this deprecated context manager in every training step.
    warnings.filterwarnings("ignore", message=r"`torch\.cuda\.amp\.autocast")


def wrap(owner: object, name: str, wrapper: Callable[..., Any], *, static: bool = False) -> None:
    """Replace `owner.name` by `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, staticmethod(wrapped) if static else wrapped)


def _allow_plain_data_in_checkpoints() -> None:
    """PyTorch 2.6 unpickles only listed classes, so fairseq cannot read its own files (#5610).

    The check stays on, so that a stranger's checkpoint cannot run code. These classes hold data
    only: configs, the NumPy arrays of --eval-bleu, and the meters of fairseq before 0.10.
    """
    array_makers = np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]
    allowed: list[Any] = [
        argparse.Namespace,
        collections.defaultdict,
        distributed_utils._TensorPlaceholder,
        np.ndarray,
        np.dtype,
        *(type(np.dtype(name)) for name in ("bool", "int32", "int64", "float32", "float64")),
    ]
    for package in "numpy.core", "numpy._core":  # NumPy 1 and 2
        allowed += [(maker, f"{package}.multiarray.{maker.__name__}") for maker in array_makers]  # type: ignore[union-attr]
    for meter in meters.AverageMeter, meters.TimeMeter, meters.StopwatchMeter:
        allowed.append((meter, f"fairseq.meters.{meter.__name__}"))
    torch.serialization.add_safe_globals(allowed)


class _TorchForOldConfigs:
    """PyTorch, but that `load` also reads the configs that fairseq once stored as objects."""

    load = staticmethod(pickles.load)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def _lend_numpy_compat() -> None:
    """`--sample-break-mode eos` needs `np.compat.long`, which NumPy 2 lacks."""
    token_block_dataset.np = SimpleNamespace(**{**vars(np), "compat": SimpleNamespace(long=int)})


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


@contextmanager
def reading_checkpoint(path: object) -> Iterator[None]:
    """Turn the many ways in which reading a bad checkpoint fails into one line."""
    try:
        yield
    except (DepthplugError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise DepthplugError(f"{path}: cannot read the checkpoint: {error.strerror}") from error
    except Exception as error:
        if named := pickles.refused_class(error):
            reason = f"it holds a Python object ({named}) that is not safe to load"
        elif isinstance(error, KeyError | TypeError | AttributeError):
            reason = "it is not a fairseq checkpoint"
        else:
            reason = "it is cut off, damaged or not a fairseq checkpoint"
        raise DepthplugError(f"{path}: cannot read the checkpoint: {reason}") from error


def _load_checkpoint(original: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's error for a bad file is a page long, and advises switching the check off."""
    with reading_checkpoint(path):
        check_archive(str(path))
        return original(path, *args, **kwargs)


def _load_ensemble(
    original: Callable[..., Any],
    filenames: list[str],
    arg_overrides: Any = None,
    task: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """A mistyped --path ends in a traceback, and a given task never sees what was loaded."""
    try:
        models, cfg, loaded_for = original(filenames, arg_overrides, task, *args, **kwargs)
    except OSError as error:
        if str(error).startswith("Model file not found"):
            raise DepthplugError(str(error)) from error
        raise
    if hasattr(task, "check_loaded"):
        task.check_loaded(filenames[-1], cfg.task, arg_overrides or {})
    return models, cfg, loaded_for


def _build_scorer(original: Callable[..., Any], choice: Any, tgt_dict: Any) -> Any:
    """A task has no say in how fairseq-generate scores. Only its dictionary gets this far."""
    text = getattr(tgt_dict, "raw_text", None)
    return (text and text.scorer(choice)) or original(choice, tgt_dict)


def on_command_line(flag: str) -> set[str]:
    """What follows each use of `flag`.

    fairseq's configs do not tell a default from the same value given, and keep only the last.
    """
    words = [part for one in sys.argv for part in one.split("=", one.startswith("--"))]
    return {value for name, value in pairwise([*words, ""]) if name == flag}


def _broadcast_object(original: Callable[..., Any], obj: Any, *args: Any, **kwargs: Any) -> Any:
    """On resuming, rank 0 sends the checkpoint with a DictConfig, which no rank may unpickle."""
    if isinstance(obj, dict) and isinstance(obj.get("cfg"), DictConfig):
        obj = {**obj, "cfg": OmegaConf.to_container(obj["cfg"], enum_to_str=True)}
    return original(obj, *args, **kwargs)


def _hook_for_nan(original: Callable[..., Any], detector: NanDetector, module: Any) -> None:
    """Its backward hook searches an output for a tensor by indexing, which fails on ours."""
    if type(module).__module__.startswith("depthplug."):
        detector.fhooks.append(module.register_forward_hook(detector.fhook_fn))
    else:
        original(detector, module)


def _split_paths(original: Callable[..., Any], paths: str, *args: Any, **kwargs: Any) -> Any:
    """A colon parts several paths, but it may also stand in one, as in a time of day."""
    return [paths] if os.path.exists(paths) else original(paths, *args, **kwargs)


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


def _metrics_state(original: Callable[[], Any]) -> Any:
    """--eval-bleu leaves NumPy arrays in the checkpoint, which plain `torch.load` rejects."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return torch.from_numpy(np.array(value))
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(plain, value))
        return value

    return plain(original())


@contextmanager
def _through_scratch(path: str) -> Iterator[str]:
    """fairseq's name for a checkpoint in the making, which must not keep a disk full.

    fairseq would also give the new file the default mode, whatever the old one had.
    """
    scratch = f"{path}.tmp"
    try:
        with needing_room(path):
            inherit_access(Path(scratch), Path(path))
            yield scratch
    finally:
        if os.path.exists(scratch):
            os.remove(scratch)


def _save_checkpoint(
    original: Callable[..., Any], obj: Any, filename: Any, *args: Any, **kwargs: Any
) -> Any:
    """A full disk ends in "unexpected pos", and leaves the part that was written."""
    with _through_scratch(filename):
        return original(obj, filename, *args, **kwargs)


def _copy_atomically(
    original: Callable[..., Any], src_path: str, dst_path: str, overwrite: bool = False
) -> Any:
    """checkpoint_last.pt and checkpoint_best.pt are plain copies, which a kill leaves cut off."""
    if not overwrite or not PathManager.supports_rename(dst_path):
        return original(src_path, dst_path, overwrite)
    with _through_scratch(dst_path) as scratch:
        copied = original(src_path, scratch, overwrite)
        os.replace(scratch, dst_path)
    return copied


def _block_ngrams(
    original: Callable[..., Any],
    blocker: NGramRepeatBlock,
    tokens: torch.Tensor,
    lprobs: torch.Tensor,
    bsz: int,
    beam_size: int,
    step: int,
) -> Any:
    """Without its CUDA extension, fairseq's --no-repeat-ngram-size blocks nothing.

    It reads the newest tokens from the end of a buffer that is still padding there.
    """
    return original(blocker, tokens[:, : step + 1], lprobs, bsz, beam_size, step)


def _report_in_one_line(
    original: Callable[..., None],
    kind: type[BaseException],
    error: BaseException,
    traceback: TracebackType | None,
) -> None:
    """fairseq's commands have no way to report a user's mistake without a traceback."""
    command = os.path.basename(sys.argv[0])
    if isinstance(error, UnicodeDecodeError) and command == "fairseq-interactive":
        error = DepthplugError("the input is not UTF-8: `depthplug translate` has --encoding")
    elif isinstance(error, ModuleNotFoundError) and error.name in _TEXT_LIBRARIES:
        error = DepthplugError(f"this model's text pipeline needs `pip install {error.name}`")
    about_flags = isinstance(error, AssertionError) and re.search(r"(^| )--[a-z]", str(error))
    is_mistake = about_flags or isinstance(error, DepthplugError | FileNotFoundError)
    if is_mistake and command.startswith("fairseq-"):
        print(f"{command}: error: {error}", file=sys.stderr)
    else:
        original(kind, error, traceback)
