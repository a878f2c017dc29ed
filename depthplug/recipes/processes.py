"""Running one command of an experiment, and ending it in order when time is up."""

import math
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from depthplug.base.cluster import STOP_FILE

_POLL_SECONDS = 0.2
_SAVING_SECONDS = 20  # after SIGTERM, which Slurm follows with a kill after 30
_ENDING_SECONDS = 35  # torchrun gives its ranks 30


class Stop:
    """When this process must wind up, by `time.monotonic`.

    Attributes:
        at: from then on, training is asked to save and no command starts.
        deadline: a command that still runs then is ended.
        signal: the one that told this process to end, if any.
    """

    def __init__(self) -> None:
        self.at = self.deadline = math.inf
        self.signal: int | None = None

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.at

    def within(self, seconds: float) -> None:
        self.at = min(self.at, now := time.monotonic())
        self.deadline = min(self.deadline, now + seconds)

    def on_signal(self, number: int, _: object) -> None:
        self.signal = number
        self.within(_SAVING_SECONDS if STOP_FILE in os.environ else 0)


def execute(command: list[str], stop: Stop) -> int:
    """With this Python's own commands first on the PATH. It never outlives this call."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    # It inherits the run's lock.
    child = subprocess.Popen(command, env={**os.environ, "PATH": path}, close_fds=False)
    try:
        while child.poll() is None and time.monotonic() < stop.deadline:
            if stop.is_due and STOP_FILE in os.environ:
                Path(os.environ[STOP_FILE]).touch()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_ENDING_SECONDS)
        child.kill()
    return child.wait()
