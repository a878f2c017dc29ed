"""What a run is watched by: its best checkpoint's metric, and its curves."""

import importlib.util
from typing import Any

from depthplug.base.errors import DepthplugError, flag
from depthplug.formats.averaging import is_maximised

_LIBRARIES = {"tensorboard_logdir": ("tensorboard", "tensorboardX"), "wandb_project": ("wandb",)}


def prepare(cfg: Any) -> None:
    """fairseq keeps the lowest BLEU unless it is told otherwise, and drops curves in silence."""
    cfg.checkpoint.maximize_best_checkpoint_metric = is_maximised(cfg.checkpoint)
    for name, libraries in _LIBRARIES.items():
        if cfg.common.get(name) and not any(map(importlib.util.find_spec, libraries)):
            raise DepthplugError(f"{flag(name)} needs `pip install {libraries[0]}`")
