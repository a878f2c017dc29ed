"""The size, the batch and the schedule that suit some data, a machine and a budget."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from depthplug.losses.cell_weights import FOCUSED
from depthplug.nn.precision import has_fast_bf16
from depthplug.training.budget import SAVING_SECONDS


class Corpus(NamedTuple):
    """Its target side's `tokens` and `types`, and whether both sides have one dictionary."""

    tokens: int
    types: int
    is_joint: bool


class Machine(NamedTuple):
    """`workers` are a CPU's threads, or the GPUs."""

    device: torch.device
    workers: int
    has_bf16: bool

    @classmethod
    def of(cls, device: torch.device) -> "Machine":
        gpus = torch.cuda.device_count() if device.index is None else 1
        workers = torch.get_num_threads() if device.type == "cpu" else gpus
        return cls(device, workers, has_fast_bf16(device))

    @property
    def flops(self) -> float:
        """Roughly, in a second of training. That of a GPU is a guess."""
        if self.device.type == "cpu":
            return float((80e9 if self.has_bf16 else 65e9) * self.workers**0.8)
        return 30e12 * self.workers


class _Size(NamedTuple):
    """Of a 6+6 model, for a corpus of at `least` so many tokens. The `batch` is in tokens too.

    The `rate` is Adam's. Only a size that has been tuned with SOAP has a `soap_rate`.
    """

    least: float
    width: int
    heads: int
    rate: float
    batch: int
    soap_rate: float = 0

    def learning(self, optimizer: str | None = None) -> dict[str, Any]:
        """The flags for the user's `optimizer`, or else for the best one."""
        if self.soap_rate and optimizer in (None, "soap"):
            return {"optimizer": "soap", "lr": self.soap_rate, "weight-decay": 0.08}
        betas = {"adam-betas": "(0.9,0.98)"} if optimizer in (None, "adam") else {}
        return {"optimizer": "adam", "lr": self.rate, **betas}

    def weights(self, corpus: Corpus) -> int:
        return (168 * self.width + corpus.types) * self.width

    def speed(self, corpus: Corpus, machine: Machine) -> float:
        """In tokens a second."""
        return machine.flops / (6 * self.weights(corpus))


_SIZES = (
    _Size(0, 128, 4, 2.5e-3, 2048, soap_rate=5e-3),
    _Size(1.5e6, 256, 4, 1.5e-3, 4096),
    _Size(2e7, 512, 8, 1e-3, 16384),
    _Size(5e8, 1024, 16, 5e-4, 32768),
)
_TOKENS_A_WEIGHT = 8  # A model that would see fewer is better made smaller.
_DROPOUTS = (30, 0.3), (15, 0.2), (6, 0.1), (0, 0.0)  # from so many epochs on
_MOST_WARMUP, _TOKENS_AT_ONCE = 4000, 4096
_SIZE_FLAGS = "encoder-", "decoder-", "residual", "share-", "mimetic-"
# A user's flag replaces ours of its name, and those that start in these ways.
_REPLACED = {
    "arch": _SIZE_FLAGS,
    "finetune-from-model": _SIZE_FLAGS,
    "criterion": ("nxm-",),
    "nxm-mode": ("nxm-",),
    "amp": ("fp16",),
    "autocast": ("fp16",),
    "distributed-world-size": ("update-freq",),
}


class Plan(NamedTuple):
    """What a run keeps if it goes on with another machine or budget."""

    width: int
    dropout: float
    warmup: int


class Spent(NamedTuple):
    """By a finished run, whose plan had this `width`."""

    updates: int
    width: int
    seconds: float


def plan_for(
    corpus: Corpus, machine: Machine, seconds: float, updates: int, earlier: Spent | None = None
) -> Plan:
    """For a budget of `seconds` or of `updates`, beside any that were spent `earlier`."""

    def tokens(size: _Size) -> float:
        return updates * size.batch if updates else seconds * size.speed(corpus, machine)

    size = max(
        one
        for one in _SIZES
        if not one.least
        or (corpus.tokens >= one.least and tokens(one) >= _TOKENS_A_WEIGHT * one.weights(corpus))
    )
    size = _size_for(earlier.width) if earlier else size
    seen = tokens(size) + (earlier.updates * size.batch if earlier else 0)
    dropout = next(one for epochs, one in _DROPOUTS if seen >= epochs * corpus.tokens)
    return Plan(size.width, dropout, min(int(tokens(size) / size.batch / 10), _MOST_WARMUP))


def _size_for(width: int) -> _Size:
    return next((one for one in _SIZES if one.width >= width), _SIZES[-1])


def flags_for(plan: Plan, corpus: Corpus, machine: Machine) -> tuple[dict[str, Any], int]:
    """Those of fairseq-train by their names, and how many updates take a few minutes."""
    size, is_cpu = _size_for(plan.width), machine.device.type == "cpu"
    ranks = 1 if is_cpu else min(machine.workers, size.batch // 1024)
    at_once = min(size.batch // ranks, _TOKENS_AT_ONCE)
    flags = {
        "task": "depth_translation",
        "arch": "depth_transformer",
        "residual": "pre",
        **({"mimetic-init": True} if size.soap_rate else {}),
        "encoder-embed-dim": size.width,
        "encoder-ffn-embed-dim": 4 * size.width,
        **{f"{stack}-attention-heads": size.heads for stack in ("encoder", "decoder")},
        "share-all-embeddings" if corpus.is_joint else "share-decoder-input-output-embed": True,
        "dropout": plan.dropout,
        **{"criterion": "nxm_loss", "nxm-mode": "sampled", "nxm-exits-per-token": 2},
        **{"nxm-weights": FOCUSED, "label-smoothing": 0.1},
        **size.learning(),
        "clip-norm": 1,
        **{"max-tokens": at_once, "update-freq": round(size.batch / (ranks * at_once))},
        "required-batch-size-multiple": 1 if is_cpu else 8,
        **({"autocast": "auto"} if is_cpu or machine.has_bf16 else {"fp16": True}),
        **{"distributed-world-size": ranks, "num-workers": 0 if is_cpu else 1},
        **({"cpu": True} if is_cpu else {"device-id": machine.device.index or 0}),
    }
    return flags, max(int(SAVING_SECONDS * size.speed(corpus, machine) / size.batch), 1)


def left_by(words: Sequence[str], chosen: dict[str, Any]) -> dict[str, Any]:
    """The chosen flags that hold beside the user's own `words`, with a rate for the user's size."""
    parts = [part for one in words for part in (one.split("=", 1) if one[:2] == "--" else [one])]
    given = {one[2:]: value for one, value in pairwise([*parts, ""]) if one.startswith("--")}
    width = chosen["encoder-embed-dim"]
    if (own := given.get("encoder-embed-dim", "")).isdecimal():
        width = int(own)
    elif given.keys() & {"arch", "finetune-from-model"}:
        width = _SIZES[-1].width
    planned, size = (_size_for(one) for one in (chosen["encoder-embed-dim"], width))
    chosen = {name: one for name, one in chosen.items() if name not in planned.learning()}
    chosen |= size.learning(given.get("optimizer"))
    starts = tuple(start for name in given for start in _REPLACED.get(name, ()))
    return {x: one for x, one in chosen.items() if x not in given and not x.startswith(starts)}
