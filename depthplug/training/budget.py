"""A run of fairseq-train whose learning rate reaches zero when its budget is spent.

fairseq's schedules count updates. So for a budget of time, a first leg without decay shows how fast
they come, and a second leg decays over as many as then fit.
"""

import json
import logging
import os
import re
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_json
from depthplug.base.progress import progress
from depthplug.base.signals import handling_the_end
from depthplug.formats.checkpoint import read_state
from depthplug.runs.processes import started

logger = logging.getLogger(__name__)

LOG = "train.log"
OWN_FLAGS = (
    *("--save-dir", "--lr-scheduler", "--total-num-update", "--max-update", "--max-epoch"),
    *("--stop-time-hours", "--warmup-updates", "--save-interval", "--save-interval-updates"),
    *("--keep-interval-updates", "--no-save", "--no-last-checkpoints", "--log-format"),
    *("--restore-file", "--checkpoint-suffix", "--patience", "--no-progress-bar"),
)
"""Those of fairseq-train on which a budget depends."""
_FIRST_SHARE = 0.2
SAVING_SECONDS = 300  # Also the most that the first leg takes.
_NEVER = 10**9
_LOSS = re.compile(r'train_inner.*"loss": "([^"]+)".*"num_updates": "(\d+)"')
_VALID_LOSS = re.compile(r'"valid_loss": "([^"]+)"')


class Budget(NamedTuple):
    """Of all a run's training, earlier calls included. It has `seconds` or `updates`.

    Attributes:
        saving: with `updates`, how many of them take a few minutes.
    """

    seconds: float = 0
    updates: int = 0
    warmup: int = 30
    saving: int = 0


class _Reached(NamedTuple):
    updates: int
    seconds: float


def _reached(checkpoint: Path) -> _Reached:
    if not checkpoint.is_file():
        return _Reached(0, 0.0)
    state = read_state(checkpoint, verify=False)
    updates = state["optimizer_history"][-1]["num_updates"]
    return _Reached(updates, state["extra_state"]["previous_training_time"])


def as_flags(values: Mapping[str, object]) -> list[str]:
    """A value of True is a flag on its own."""
    words = ([f"--{name}", *[str(one)] * (one is not True)] for name, one in values.items())
    return [word for some in words for word in some]


def checkpoint_in(folder: Path) -> Path:
    return folder / "checkpoint_last.pt"


def train_for(budget: Budget, flags: list[str], folder: Path) -> tuple[Path, int]:
    """Go on with the run in `folder`. Returns its checkpoint, and how many updates that has had.

    Args:
        flags: those of fairseq-train, without any of `OWN_FLAGS`.
    """
    checkpoint, plan, seconds = checkpoint_in(folder), folder / "schedule.json", budget.seconds
    folder.mkdir(exist_ok=True)

    def leg(until: float, warmup: int, total: int, saving: int) -> None:
        values: dict[str, object] = {
            **{"lr-scheduler": "polynomial_decay", "warmup-updates": warmup},
            **{"total-num-update": total, "max-update": total},
            **({"stop-time-hours": f"{until / 3600:.9f}"} if until else {}),
            **{"save-dir": folder, "save-interval": _NEVER, "no-epoch-checkpoints": True},
            **({"save-interval-updates": saving, "keep-interval-updates": 1} if saving else {}),
        }
        _run([*flags, *as_flags(values)], folder / LOG, _reached(checkpoint), budget)

    if budget.updates:
        if _reached(checkpoint).updates < budget.updates:
            leg(0, budget.warmup, budget.updates, budget.saving)
        return checkpoint, _reached(checkpoint).updates
    first = min(seconds * _FIRST_SHARE, SAVING_SECONDS)
    # The first updates are slow, so a leg that was stopped early does not show the rate yet.
    started, before = time.monotonic(), _reached(checkpoint)
    if not plan.is_file() and before.seconds < first:
        leg(first, budget.warmup, _NEVER, 0)
    now = _reached(checkpoint)
    if not plan.is_file():
        # fairseq's clock leaves out its start and its last saving, which each leg has.
        unseen = max(time.monotonic() - started - (now.seconds - before.seconds), 0)
        write_json(plan, {"decay_from": max(now.updates, budget.warmup), "unseen": unseen})
    schedule, rate = json.loads(plan.read_text()), now.updates / now.seconds
    start, seconds = schedule["decay_from"], seconds - 2 * schedule.get("unseen", 0)
    if (total := int(rate * seconds)) > now.updates + 1:
        leg(seconds, min(start, total // 2), total, max(round(rate * SAVING_SECONDS), 1))
    return checkpoint, _reached(checkpoint).updates


def _end(number: int, _: object) -> None:
    raise SystemExit(128 + number)


def _run(flags: list[str], log: Path, spent: _Reached, budget: Budget) -> None:
    """Its output goes to `log`, and its losses to a bar."""
    command = ["fairseq-train", *flags, "--log-format", "json"]
    command += ["--log-interval", "10"] * ("--log-interval" not in flags)
    logger.info("%s", shlex.join(command))
    unit, total, done = "s", round(budget.seconds), round(spent.seconds)
    if budget.updates:
        unit, total, done = "updates", budget.updates, spent.updates
    bar = progress(None, "training", unit, total=total, initial=done)
    begun, last, valid = time.monotonic() - spent.seconds, "", ""
    running = started(command, None, piped=True)  # If it is told to end, it saves first.
    with bar, handling_the_end(_end), log.open("ab", buffering=0) as file, running as child:
        file.write(os.fsencode(shlex.join(command)) + b"\n")
        for line in child.stdout or ():
            file.write(line)
            last = line.decode(errors="replace").strip() or last
            if found := _VALID_LOSS.search(last):
                valid = f", on the validation set {found[1]}"
            if found := _LOSS.search(last):
                bar.set_postfix_str(f"loss {found[1]}{valid}", refresh=False)
                done = int(found[2]) if budget.updates else round(time.monotonic() - begun)
                bar.update(min(done, total) - bar.n)
        child.wait()
    if child.returncode:
        raise DepthplugError(f"fairseq-train failed, as {log} shows: {last}")
