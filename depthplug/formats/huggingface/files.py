"""The files of a Hugging Face model, from a folder or from the hub."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.formats.checkpoint import read_state

CONFIG = "config.json"
_WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"


@dataclass(frozen=True)
class Files:
    """`name` is that on the hub, if the folder is its copy in the cache."""

    folder: Path
    name: str | None = None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Files":
        """Each other file is fetched when it is first asked for, from the same commit."""
        if os.path.isdir(path):
            return cls(Path(path))
        if (config := _download(str(path), CONFIG, None)) is None:
            raise DepthplugError(f"it needs {CONFIG}, which is missing")
        return cls(config.parent, str(path))

    def has(self, name: str) -> bool:
        if self.name is not None:
            _download(self.name, name, self.folder.name)
        return (self.folder / name).is_file()

    def path(self, name: str) -> Path:
        if not self.has(name):
            raise DepthplugError(f"it needs {name}, which is missing")
        return self.folder / name

    def read(self, name: str) -> bytes:
        return self.path(name).read_bytes()

    def json(self, name: str, *, required: bool = True) -> dict[str, Any]:
        try:
            return dict(json.loads(self.read(name))) if required or self.has(name) else {}
        except (ValueError, TypeError) as error:
            raise DepthplugError(f"{name} is damaged, as it is no JSON object") from error

    def weights(self) -> dict[str, Tensor]:
        for whole in _WEIGHT_FILES:
            if self.has(whole):
                return _tensors(self.path(whole))
            if index := self.json(f"{whole}.index.json", required=False):
                shards = sorted({Path(one).name for one in index["weight_map"].values()})
                return {key: x for one in shards for key, x in _tensors(self.path(one)).items()}
        raise DepthplugError(f"it needs {' or '.join(_WEIGHT_FILES)}")


def _tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path) if path.suffix == ".safetensors" else dict(read_state(path))
    except SafetensorError as error:
        raise DepthplugError(f"{path.name} is cut off or damaged ({error})") from error


def _download(model: str, file: str, commit: str | None) -> Path | None:
    """None if the model has no such file. The library's cache remembers that too."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        if commit and (known := try_to_load_from_cache(model, file, revision=commit)):
            return Path(known) if isinstance(known, str) else None
        return Path(hf_hub_download(model, file, revision=commit))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # Its errors have no one base, as they include its HTTP client's.
        reason = str(error).strip().partition("\n")[0]
        raise DepthplugError(
            f"it is no file or folder here, and the Hugging Face hub did not give it: {reason}"
        ) from error
