"""Which of a launcher's processes this one is."""

import os
from typing import NamedTuple

# Those of torchrun, and of srun. A batch script outside srun has no step.
_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)


class Rank(NamedTuple):
    """Its `number` among a `size` of them, and its `local` number on this machine."""

    number: int = 0
    size: int = 1
    local: int = 0

    @classmethod
    def of_this_process(cls) -> "Rank":
        for names in _VARIABLES:
            if all(os.environ.get(one, "").isdecimal() for one in names):
                return cls(*(int(os.environ[one]) for one in names))
        return cls()

    @property
    def variables(self) -> dict[str, str]:
        """Those that give it to another process."""
        return dict(zip(_VARIABLES[0], map(str, self), strict=True))
