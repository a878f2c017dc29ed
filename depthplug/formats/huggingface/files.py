"""The files of a Hugging Face model, from a folder or from the hub."""

import json
import os
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.formats.checkpoint import read_state
from depthplug.formats.checksums import check_not_pointer

CONFIG, ADAPTER = "config.json", "adapter_config.json"
_WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"


@dataclass
class Files:
    """`name` is that on the hub, while the folder is its copy in the cache and may lack files."""

    folder: Path
    name: str | None = None

    @classmethod
    def open(cls, path: str | os.PathLike[str], revision: str | None = None) -> "Files":
        """Each other file is fetched when it is first asked for, from the same commit."""
        files = cls(Path(path))
        if not os.path.isdir(path):
            found = (_download(str(path), name, revision) for name in (CONFIG, ADAPTER))
            if (config := next(filter(None, found), None)) is None:
                raise DepthplugError(f"it needs {CONFIG}, which is missing{_offline()}")
            files = cls(config.parent, str(path))
        if files.has(ADAPTER):
            raise DepthplugError(
                f"it holds a PEFT adapter such as LoRA ({ADAPTER}), which depthplug does not "
                "apply: merge it with merge_and_unload(), and save the model to a new folder"
            )
        return files

    def has(self, name: str) -> bool:
        """Without the hub, a copy that has its weights is whole, as they are fetched last."""
        if self.name is not None and not _cached(self.name, name, self.folder.name):
            is_whole = any(any(self.folder.glob(f"{one}*")) for one in _WEIGHT_FILES)
            if is_whole and not _answers(self.name, self.folder.name):
                self.name = None
            else:
                _download(self.name, name, self.folder.name, is_commit=True)
        return (self.folder / name).is_file()

    def path(self, name: str) -> Path:
        if not self.has(name):
            raise DepthplugError(f"it needs {name}, which is missing{_offline() * bool(self.name)}")
        check_not_pointer(self.folder / name)
        return self.folder / name

    def read(self, name: str) -> bytes:
        return self.path(name).read_bytes()

    def json(self, name: str, *, required: bool = True) -> dict[str, Any]:
        text = self.read(name) if required or self.has(name) else "{}"
        try:
            return dict(json.loads(text))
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


def _offline() -> str:
    from huggingface_hub import constants

    return " from the cache, while HF_HUB_OFFLINE is set" * constants.HF_HUB_OFFLINE


def _cached(model: str, file: str, revision: str | None) -> object:
    """Its path, another true value if the cache knows that there is no such file, or None."""
    from huggingface_hub import try_to_load_from_cache

    return try_to_load_from_cache(model, file, revision=revision)


def _answers(model: str, commit: str) -> bool:
    """Whether the hub does, at the first try. A download would try again for a long time."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(model, CONFIG, revision=commit))
    except Exception:  # Its errors have no one base.
        return False
    return True


def _download(model: str, file: str, revision: str | None, is_commit: bool = False) -> Path | None:
    """None if the model has no such file, or if the cache lacks it offline."""
    from huggingface_hub import errors, hf_hub_download

    try:
        if _offline():
            return Path(known) if isinstance(known := _cached(model, file, revision), str) else None
        return Path(hf_hub_download(model, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError as error:
        raise DepthplugError(
            "it is gated: accept its terms on the Hugging Face hub, and then run `hf auth login`"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise DepthplugError(f"the Hugging Face hub has no --revision {revision} of it") from error
    except errors.RepositoryNotFoundError as error:
        raise DepthplugError(
            "it is no file or folder here, and the Hugging Face hub shows no such model: "
            "for a private one, run `hf auth login`"
        ) from error
    except Exception as error:  # Its errors have no one base, as they include its HTTP client's.
        answer = getattr(error.__cause__, "response", None)
        if is_commit and getattr(answer, "status_code", None) == HTTPStatus.NOT_FOUND:
            return None  # A mirror may not say why.
        reason = str(error).strip().partition("\n")[0]
        raise DepthplugError(
            f"it is no file or folder here, and the Hugging Face hub did not give {file}: {reason}"
        ) from error
