"""The mean of some checkpoints of one model."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from depthplug.base.errors import DepthplugError, flag
from depthplug.formats.checkpoint import Checkpoint, read_state, write_state
from depthplug.formats.fairseq_config import flatten
from depthplug.formats.pickles import reading_checkpoint
from depthplug.nn.model_config import TRAINING_OPTIONS, Options

# Those that fairseq-train writes, and so no earlier average such as checkpoint_avg.pt.
_FAIRSEQ_NAMES = re.compile(r"checkpoint(\d+|_\d+_\d+|_last|_best|\.best_.+)\.pt")


def is_maximised(flags: Mapping[str, Any]) -> bool:
    """Of fairseq's flags for checkpoints: whether more of the best one's metric is better."""
    is_score = re.search("bleu|chrf|accuracy|agree", str(flags.get("best_checkpoint_metric")))
    return bool(is_score or flags.get("maximize_best_checkpoint_metric"))


@dataclass(frozen=True)
class Saved:
    """A point of a training run. `merit` is its validation score, signed so that more is better."""

    path: Path
    updates: int
    merit: float | None

    @classmethod
    def read(cls, path: Path) -> "Saved":
        state = read_state(path)
        with reading_checkpoint(path):
            updates = state["optimizer_history"][-1].get("num_updates", 0)
            score = state["extra_state"].get("val_loss")
            flags = flatten(state["cfg"]["checkpoint"] if state.get("cfg") else state["args"])
        if score is None or math.isnan(score):
            return cls(path, updates, None)
        sign = 1 if is_maximised(flags) else -1
        return cls(path, updates, sign * float(score))


def choose(folder: Path, count: int, *, best: bool) -> list[Path]:
    """The last or the best `count` points of a run, from early to late.

    fairseq saves one point under several names, and it counts once.
    """
    paths = sorted(one for one in folder.iterdir() if _FAIRSEQ_NAMES.fullmatch(one.name))
    points = {one.updates: one for one in map(Saved.read, reversed(paths))}
    usable = [one for one in points.values() if not best or one.merit is not None]
    if len(usable) < count:
        kind = "validated" if best else "different"
        raise DepthplugError(
            f"--{'best' if best else 'last'} {count}: {folder} holds {len(usable)} {kind} "
            "checkpoints"
        )
    usable.sort(key=lambda one: (one.merit if best else 0, one.updates))
    return [one.path for one in sorted(usable[-count:], key=lambda one: one.updates)]


def average(paths: Sequence[Path], out: Path) -> None:
    """Write the last of `paths` with the mean weights of all, and without its optimiser."""
    *others, last = checkpoints = [Checkpoint.read(path) for path in paths]
    for other in others:
        _check_same_network(other, last)
    means: dict[tuple[object, ...], Tensor] = {}
    weights = {}
    for name, tensor in last.weights.items():
        key = tensor.data_ptr(), tensor.shape  # Tied weights stay one tensor.
        if key not in means:
            means[key] = _mean([one.weights[name] for one in checkpoints])
        weights[name] = means[key]
    state = {**read_state(last.path), "model": weights}
    state.pop("last_optimizer_state", None)
    write_state(state, out)


def _mean(tensors: list[Tensor]) -> Tensor:
    total = torch.zeros_like(tensors[-1], dtype=torch.float64)
    for tensor in tensors:
        total += tensor
    return (total / len(tensors)).to(tensors[-1].dtype)


def _network(checkpoint: Checkpoint) -> Options:
    options = {**checkpoint.options.flags, "residual": checkpoint.options.designs}
    return {key: options[key] for key in sorted(options) if key not in TRAINING_OPTIONS}


def _check_same_network(one: Checkpoint, other: Checkpoint) -> None:
    first, second = _network(one), _network(other)
    for key in first:
        if first[key] != second[key]:
            raise DepthplugError(
                f"{one.path} has {flag(key)} {first[key]}, but {other.path} has {second[key]}"
            )
    if one.vocabulary is not None and other.vocabulary is not None:
        one.vocabulary.check_same_symbols(other.vocabulary, one.path, other.path)
    ours, theirs = ({(k, v.shape) for k, v in side.weights.items()} for side in (one, other))
    if ours != theirs:
        raise DepthplugError(
            f"{one.path} and {other.path} are not one model: they differ in {min(ours ^ theirs)[0]}"
        )
