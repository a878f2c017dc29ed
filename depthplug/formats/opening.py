"""Which format a model's name stands for. Only the reader of that one is imported."""

import os
import re
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.formats.checkpoint import Checkpoint


def is_hub_name(path: str | os.PathLike[str]) -> bool:
    """As in google-t5/t5-small. What may be a mistyped path is never sent to the hub."""
    found = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(?<!\.pt)", str(path))
    return found is not None and not os.path.lexists(found[1])


def is_exported(path: str | os.PathLike[str]) -> bool:
    return Path(path, "model.json").is_file()


def is_published(path: str | os.PathLike[str]) -> bool:
    has_config = any(Path(path, one).is_file() for one in ("config.json", "adapter_config.json"))
    return is_hub_name(path) or (has_config and not is_exported(path))


def is_foreign(path: Path) -> bool:
    """Whether it is a model that fairseq cannot read."""
    return path.is_dir() or is_hub_name(path)


def read_model(path: str | os.PathLike[str], revision: str | None = None) -> Checkpoint:
    """A checkpoint, an exported folder, or a Hugging Face folder or hub name."""
    if revision is not None and not is_hub_name(path):
        raise DepthplugError(f"--revision has no effect, as {path} is no name on the hub")
    if is_published(path):
        from depthplug.formats.huggingface.reading import read_published

        return read_published(path, revision)
    if os.path.isdir(path):
        from depthplug.formats.folder import read_folder

        return read_folder(Path(path))
    return Checkpoint.read(Path(path))
