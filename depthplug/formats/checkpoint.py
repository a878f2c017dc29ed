"""Reading and writing a checkpoint without building anything from it."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_file
from depthplug.formats import pickles
from depthplug.formats.checksums import check_archive
from depthplug.formats.fairseq_config import architecture_name, flatten, model_options
from depthplug.formats.pickles import reading_checkpoint
from depthplug.nn.model_config import ModelConfig, Options
from depthplug.nn.presets import resolve
from depthplug.nn.traits import Traits
from depthplug.text.vocabulary import Vocabulary

TASK_STATE_KEY, TRAITS_KEY = "depthplug", "depthplug_traits"
_BATCHING = "dataset", "distributed_training"


@dataclass(frozen=True)
class Checkpoint:
    """What a depthplug or stock checkpoint says about its model.

    Attributes:
        vocabulary: None in a stock checkpoint.
        languages: source and target. fairseq records them only if training was given -s and -t.
        training_data: the folder that training read, as it was named then.
        task: the flags of the task that trained it.
        batching: fairseq's flags for the dataset and for distributed training.
        mapped: whether the weights are a mapping of a file that training may overwrite.
    """

    path: Path
    options: ModelConfig
    weights: dict[str, Any]
    vocabulary: Vocabulary | None
    languages: tuple[str | None, str | None]
    training_data: str | None
    architecture: str = "depth_transformer"
    task: Options = field(default_factory=dict)
    batching: Options = field(default_factory=dict)
    mapped: bool = False
    traits: Traits = field(default_factory=Traits)

    @classmethod
    def read(cls, path: Path, *, verify: bool = True) -> "Checkpoint":
        state = read_state(path, verify=verify)
        with reading_checkpoint(path):
            # First, as a newer format may have options that are unknown here.
            vocabulary = stored_vocabulary(state.get("task_state") or {}, path)
            traits = stored_traits(state.get("task_state") or {})
            configs = state.get("cfg") or {"model": state["args"], "task": state["args"]}
            model, task = flatten(configs["model"]), flatten(configs["task"])
            name, weights = architecture_name(model), dict(state["model"])
            parts = (configs.get(key) or state.get("args") or {} for key in _BATCHING)
            batching = {key: value for part in parts for key, value in flatten(part).items()}
            try:
                options = resolve(name, model_options(name, model, trained=True))
            except DepthplugError as error:
                raise DepthplugError(f"{path}: {error}") from error
        languages = task.get("source_lang"), task.get("target_lang")
        if vocabulary is not None:
            languages = vocabulary.source_lang, vocabulary.target_lang
        rest = task.get("data"), name, task, batching, zipfile.is_zipfile(path), traits
        return cls(path, options, weights, vocabulary, languages, *rest)


def read_state(path: Path, *, verify: bool = True) -> Any:
    """Tensors are mapped, so those that nobody uses, such as the optimiser's, take no memory."""
    with reading_checkpoint(path):
        if verify:
            from zlib_ng.zlib_ng import crc32  # It is several times as fast as Python's.

            check_archive(str(path), crc32)
        mmap = zipfile.is_zipfile(path)
        return pickles.load(str(path), map_location="cpu", weights_only=True, mmap=mmap)


def write_state(state: dict[str, Any], path: Path) -> None:
    with whole_file(path) as scratch, scratch.open("wb") as file:
        torch.save(state, file)


def stored_vocabulary(task_state: dict[str, Any], origin: object) -> Vocabulary | None:
    """The vocabulary in a checkpoint's `task_state`, if depthplug wrote it."""
    state = task_state.get(TASK_STATE_KEY)
    return None if state is None else Vocabulary.from_state_dict(state, origin)


def stored_traits(task_state: dict[str, Any]) -> Traits:
    return Traits.of_record(task_state.get(TRAITS_KEY, {}))
