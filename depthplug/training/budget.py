"""A run of fairseq-train whose learning rate reaches zero when its time is up.

fairseq's schedules count updates. So a first leg at a constant rate shows how fast they come, and a
second leg decays over as many as then fit.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_json
from depthplug.base.progress import progress
from depthplug.base.signals import handling_the_end
from depthplug.formats.checkpoint import read_state

_WARMUP_UPDATES = 30
_FIRST_SHARE = 0.2
_SAVING_SECONDS = 300  # Also the most that the first leg takes.
_NEVER = 10**9
_LOSS = re.compile(r'train_inner.*"loss": "([^"]+)"')


class _Reached(NamedTuple):
    updates: int
    seconds: float


def _reached(checkpoint: Path) -> _Reached:
    if not checkpoint.is_file():
        return _Reached(0, 0.0)
    state = read_state(checkpoint, verify=False)
    updates = state["optimizer_history"][-1]["num_updates"]
    return _Reached(updates, state["extra_state"]["previous_training_time"])


def train_for(seconds: float, flags: list[str], folder: Path) -> tuple[Path, int]:
    """Go on with the run in `folder`. Returns its checkpoint, and how many updates that has had.

    Args:
        seconds: of all its training, earlier calls included.
        flags: those of fairseq-train, without any for the schedule or for saving.
    """
    checkpoint, plan = folder / "checkpoint_last.pt", folder / "schedule.json"
    flags = [*flags, "--save-dir", str(folder), "--lr-scheduler", "polynomial_decay"]
    flags += ["--no-epoch-checkpoints", "--save-interval", str(_NEVER), "--disable-validation"]
    flags += ["--valid-subset", "train"]  # fairseq opens it all the same.
    folder.mkdir(exist_ok=True)

    def leg(until: float, warmup: int, total: int, *more: str) -> None:
        schedule = {"warmup-updates": warmup, "total-num-update": total, "max-update": total}
        limits = {**schedule, "stop-time-hours": f"{until / 3600:.9f}"}
        added = [one for name, value in limits.items() for one in (f"--{name}", str(value))]
        _run([*flags, *added, *more], folder / "train.log", _reached(checkpoint).seconds, seconds)

    if not checkpoint.is_file():
        leg(min(seconds * _FIRST_SHARE, _SAVING_SECONDS), _WARMUP_UPDATES, _NEVER)
    now = _reached(checkpoint)
    if not plan.is_file():
        write_json(plan, {"decay_from": max(now.updates, _WARMUP_UPDATES)})
    start, rate = json.loads(plan.read_text())["decay_from"], now.updates / now.seconds
    if (total := int(rate * seconds)) > now.updates + 1:
        interval = str(max(round(rate * _SAVING_SECONDS), 1))
        saving = "--save-interval-updates", interval, "--keep-interval-updates", "1"
        leg(seconds, min(start, total // 2), total, *saving)
    return checkpoint, _reached(checkpoint).updates


def _end(number: int, _: object) -> None:
    raise SystemExit(128 + number)


def _run(flags: list[str], log: Path, spent: float, seconds: float) -> None:
    """Its output goes to `log`, and its loss to a bar that has `spent` some of its `seconds`."""
    command = ["fairseq-train", *flags, "--log-format", "json", "--log-interval", "10"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    variables = {**os.environ, "PATH": path}
    bar = progress(None, "training", "s", total=round(seconds), initial=round(spent))
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    # It inherits any lock on its folder, which must hold even if this process is killed.
    child = subprocess.Popen(command, env=variables, close_fds=False, **streams)  # type: ignore[call-overload]
    started, last = time.monotonic() - spent, ""
    with bar, child, handling_the_end(_end), log.open("ab", buffering=0) as file:
        try:
            file.write(os.fsencode(shlex.join(command)) + b"\n")
            for line in child.stdout:
                file.write(line)
                last = line.decode(errors="replace").strip() or last
                if found := _LOSS.search(last):
                    bar.set_postfix_str(f"loss {found[1]}", refresh=False)
                    bar.update(round(min(time.monotonic() - started, seconds)) - bar.n)
        except BaseException:
            child.terminate()  # It saves first.
            child.communicate()
            raise
    if child.returncode:
        raise DepthplugError(f"fairseq-train failed, as {log} shows: {last}")
