"""What `depthplug tune` can be asked for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from depthplug.base.errors import DepthplugError, flag

GOALS = {
    "max_bleu_loss": "the fastest policy that loses at most X BLEU against full depth",
    "min_speedup": "the best BLEU at X times the speed of full depth, or more",
    "max_latency": "the best BLEU at a median of at most X milliseconds for one sentence",
    "max_p95_latency": "the best BLEU at a 95th percentile of at most X milliseconds",
    "max_average_exit": "the best BLEU at an average exit of at most X",
}
_LOWEST = {"max_bleu_loss": -math.inf, "max_average_exit": 1}


@dataclass(frozen=True)
class Goal:
    """A bound on one figure of a trial. `name` is a key of `GOALS`."""

    name: str
    bound: float

    def __post_init__(self) -> None:
        if not math.isfinite(self.bound):
            raise DepthplugError(f"{self}: must be a finite number")
        if self.bound < (lowest := _LOWEST.get(self.name, 0)):
            raise DepthplugError(f"{self}: must be {lowest} or more")

    def __str__(self) -> str:
        return f"{flag(self.name)} {self.bound:g}"

    @property
    def is_a_cost(self) -> bool:
        return self.name != "max_bleu_loss"

    @property
    def clock(self) -> str:
        """The figure of time that it goes by."""
        return self.name.removeprefix("max_") if self.name.endswith("latency") else "seconds"

    @property
    def is_timed(self) -> bool:
        return self.name != "max_average_exit"

    def is_met(self, figures: Mapping[str, Any]) -> bool:
        side, _, figure = self.name.partition("_")
        value = float(figures[figure])
        return value <= self.bound if side == "max" else value >= self.bound
