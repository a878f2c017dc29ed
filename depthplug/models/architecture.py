"""The options of a model that fairseq builds, from its flags and the checkpoint it starts from."""

from argparse import Namespace
from typing import Any

from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_NAME_REGISTRY

from depthplug.base.errors import DepthplugError, flag
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.fairseq_config import architecture_name, flatten, model_options
from depthplug.nn.model_config import ADDITIONS, BLOCK_OPTIONS, STACKS, TRAINING_OPTIONS, Options
from depthplug.nn.presets import resolve

__all__ = ["given_options", "inherit", "resolve"]

_DEPENDENTS = {
    "latent_layers": ("gate_speed",),
    "exit_blocks": (*BLOCK_OPTIONS, "exit_block_copies"),
    "recurrence": (
        *("thought_tokens", "sample_thought_tokens", "refinement_passes", "loops"),
        *("no_cross_token_recurrence", "no_kv_feedback"),
    ),
}
"""The options that start anew when fine-tuning changes one of those."""


def given_options(config: Any, *, trained: bool) -> tuple[str, Options]:
    """The architecture's name, and what its config and any preset of fairseq's set."""
    flat = flatten(config)
    if ARCH_MODEL_NAME_REGISTRY.get(name := architecture_name(flat)) == "transformer":
        ARCH_CONFIG_REGISTRY[name](stock := Namespace(**flat))
        return name, model_options("transformer", flatten(stock), trained=trained)
    return name, model_options(name, flat, trained=trained)


def inherit(given: Options, start: Checkpoint, *, resumed: bool) -> Options:
    """The options for training on from a checkpoint: its network, with the given dropouts.

    A flag that contradicts the checkpoint is refused. fairseq would load some, such as another
    number of heads, without a word. A run that is not `resumed` may change the `ADDITIONS`.
    """
    trained, origin = start.options.flags, start.path
    free = set(TRAINING_OPTIONS) | {
        positions for stack, positions in STACKS.items() if not trained[f"{stack}_learned_pos"]
    }
    for key in ADDITIONS.keys() & given.keys():
        if not resumed:
            free.add(key)
        elif given[key] != trained[key]:
            raise DepthplugError(
                f"{flag(key)} cannot change in a run that resumes {origin}: "
                "use --finetune-from-model with a new --save-dir"
            )
    for key, dependents in _DEPENDENTS.items():
        if key in free and given[key] != trained[key]:
            free.update(dependents)
    network = {key: value for key, value in trained.items() if key not in free}
    actual = {"residual": start.options.designs, **network}
    for key, value in given.items():
        if actual.get(key, value) != value:
            raise DepthplugError(
                f"{flag(key)} {value} does not fit {origin}, which has {actual[key]}: "
                "leave the flag out"
            )
    return {**given, **network}
