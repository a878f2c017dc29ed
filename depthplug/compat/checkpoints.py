"""Workarounds for how fairseq reads and writes checkpoints."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.logging import metrics
from omegaconf import DictConfig, OmegaConf

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import inherit_access, needing_room
from depthplug.compat.wrapping import wrap
from depthplug.formats import pickles
from depthplug.formats.checksums import check_archive


class _TorchForOldConfigs:
    """PyTorch, but that `load` also reads the configs that fairseq once stored as objects."""

    load = staticmethod(pickles.load)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def _load_checkpoint(original: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's error for a bad file is a page long, and advises switching the check off."""
    with pickles.reading_checkpoint(path):
        check_archive(str(path), zlib.crc32)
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


def _broadcast_object(original: Callable[..., Any], obj: Any, *args: Any, **kwargs: Any) -> Any:
    """On resuming, rank 0 sends the checkpoint with a DictConfig, which no rank may unpickle."""
    if isinstance(obj, dict) and isinstance(obj.get("cfg"), DictConfig):
        obj = {**obj, "cfg": OmegaConf.to_container(obj["cfg"], enum_to_str=True)}
    return original(obj, *args, **kwargs)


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


# PyTorch 2.6 unpickles only listed classes, so fairseq cannot read its own files (#5610). The check
# stays on, so that a stranger's checkpoint cannot run code.
torch.serialization.add_safe_globals([*pickles.PLAIN_DATA, distributed_utils._TensorPlaceholder])
checkpoint_utils.torch = _TorchForOldConfigs()
wrap(checkpoint_utils, "load_checkpoint_to_cpu", _load_checkpoint)
wrap(checkpoint_utils, "load_model_ensemble_and_task", _load_ensemble)
wrap(checkpoint_utils, "torch_persistent_save", _save_checkpoint)
wrap(distributed_utils, "broadcast_object", _broadcast_object)
wrap(metrics, "state_dict", _metrics_state)
wrap(PathManager, "copy", _copy_atomically, static=True)
