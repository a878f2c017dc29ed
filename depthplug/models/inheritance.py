"""The options of a run that starts from a checkpoint."""

from depthplug.base.errors import DepthplugError, flag
from depthplug.models import recurrence
from depthplug.models.architecture import ADDITIONS, STACKS, TRAINING_OPTIONS, Options, designs

_DEPENDENTS = {
    "latent_layers": ("gate_speed",),
    "recurrence": tuple(recurrence.DEFAULTS),
}
"""The options that start anew when fine-tuning changes one of those."""


def inherit(given: Options, trained: Options, origin: object, *, resumed: bool = True) -> Options:
    """The options for training on from a checkpoint: its network, with the given dropouts.

    A flag that contradicts the checkpoint is refused. fairseq would load some, such as another
    number of heads, without a word. A run that is not `resumed` may change the `ADDITIONS`.
    """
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
    actual = {"residual": designs(trained), **network}
    for key, value in given.items():
        if actual.get(key, value) != value:
            raise DepthplugError(
                f"{flag(key)} {value} does not fit {origin}, which has {actual[key]}: "
                "leave the flag out"
            )
    return {**given, **network}
