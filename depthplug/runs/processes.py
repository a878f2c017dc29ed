"""Running a command, and ending it in order when time is up."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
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


@contextmanager
def started(
    command: list[str],
    patience: float | None,
    *,
    piped: bool = False,
    variables: Mapping[str, str] = os.environ,
) -> Iterator[subprocess.Popen[bytes]]:
    """With this Python's own commands first on the PATH, and any lock that this process has.

    When the block ends, it is told to end, and killed after the seconds of `patience`.
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    out, errors = (subprocess.PIPE, subprocess.STDOUT) if piped else (None, None)
    variables = {**variables, "PATH": path}
    with subprocess.Popen(
        command, env=variables, close_fds=False, stdout=out, stderr=errors
    ) as child:
        try:
            yield child
        finally:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=patience)
            child.kill()


def execute(command: list[str], stop: Stop) -> int:
    """Its status."""
    with started(command, _ENDING_SECONDS) as child:
        while child.poll() is None and time.monotonic() < stop.deadline:
            if stop.is_due and STOP_FILE in os.environ:
                Path(os.environ[STOP_FILE]).touch()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
    return child.returncode
