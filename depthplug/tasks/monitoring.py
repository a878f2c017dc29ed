"""What a run is watched by: its best checkpoint's metric, and its curves."""

import importlib.util
from collections.abc import Callable
from typing import Any

from fairseq.trainer import Trainer

from depthplug.base.errors import DepthplugError, flag
from depthplug.compat.wrapping import wrap
from depthplug.formats.averaging import is_maximised
from depthplug.tasks.base import DepthTask

_LIBRARIES = {"tensorboard_logdir": ("tensorboard", "tensorboardX"), "wandb_project": ("wandb",)}


def _begin(original: Callable[..., Any], trainer: Trainer, cfg: Any, task: Any, *rest: Any) -> None:
    """fairseq keeps the lowest BLEU unless it is told otherwise, and drops curves in silence."""
    if isinstance(task, DepthTask):
        cfg.checkpoint.maximize_best_checkpoint_metric = is_maximised(cfg.checkpoint)
        for name, libraries in _LIBRARIES.items():
            if cfg.common.get(name) and not any(map(importlib.util.find_spec, libraries)):
                raise DepthplugError(f"{flag(name)} needs `pip install {libraries[0]}`")
    original(trainer, cfg, task, *rest)


wrap(Trainer, "__init__", _begin)
