"""The work of an experiment, as plain data."""

import sys
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from depthplug.recipes.batches import Batching

# In a job's folder.
FAILED, TRAINED = "failed", "trained"
LAST_CHECKPOINT = "checkpoints/checkpoint_last.pt"


@dataclass(frozen=True)
class Step:
    """A command, which is finished once `makes` exists.

    Attributes:
        batching: of training, which all nodes run. fairseq leaves no sign that it is finished, so
            `makes` is then for the caller to write.
    """

    command: list[str]
    makes: Path
    batching: Batching | None = None


@dataclass(frozen=True)
class Job:
    """One run at one seed. It `needs` the models of other runs."""

    run: str
    seed: int
    folder: Path
    steps: list[Step]
    needs: list[Path]

    @property
    def name(self) -> str:
        return f"{self.run} with seed {self.seed}"


def depthplug_step(makes: Path, *arguments: object) -> Step:
    """A flag of a run takes the place of the same flag of the recipe, which comes before it."""
    groups: list[list[str]] = [[]]
    for word in map(str, arguments):
        groups += [[]] * word.startswith("--")
        groups[-1] = [*groups[-1], word]
    names = [one[0].partition("=")[0] for one in groups]
    kept = (
        group
        for place, (name, group) in enumerate(zip(names, groups, strict=True))
        if name == "--policy-file" or name not in names[place + 1 :]
    )
    return Step([sys.executable, "-m", "depthplug", *chain.from_iterable(kept)], makes)
