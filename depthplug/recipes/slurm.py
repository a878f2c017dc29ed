"""Submitting an experiment's jobs to Slurm, and running one inside its allocation."""

import logging
import os
import re
import shlex
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_text
from depthplug.base.signals import handling
from depthplug.recipes.running import Runner, StoppedError
from depthplug.recipes.steps import FAILED, Job
from depthplug.runs.machines import Machines
from depthplug.runs.processes import Stop

logger = logging.getLogger(__name__)

_WARNING_SECONDS = 120  # before a job's time limit, or a third of a shorter one
_EARLY_SECONDS = 90  # by which Slurm's own warning may come too soon


def job_script(tasks: Sequence[list[str]], machines: Machines) -> str:
    """A Slurm array with a task for each command, which must accept --in-slurm."""
    options = [
        f"--array=0-{len(tasks) - 1}",
        f"--nodes={machines.nodes}",
        "--ntasks-per-node=1",
        f"--cpus-per-task={machines.gpus if machines.cpu else 4 * machines.gpus}",
        *([] if machines.cpu else [f"--gres=gpu:{machines.gpus}"]),
        "--requeue",
        f"--signal=B:USR1@{_WARNING_SECONDS}",
        "--open-mode=append",
    ]
    cases = [
        f"  {place}) exec {shlex.join([*task, '--in-slurm'])} ;;"
        for place, task in enumerate(tasks)
    ]
    head = ["#!/bin/sh", *(f"#SBATCH {one}" for one in options), "trap '' USR1"]
    return "\n".join([*head, 'case "$SLURM_ARRAY_TASK_ID" in', *cases, "esac", ""])


def submit(
    jobs: Sequence[Job],
    script: Callable[[list[Job]], str],
    folder: Path,
    flags: list[str],
    *,
    dry_run: bool,
) -> None:
    """The jobs that need the same models form an array, which waits for just their tasks.

    It starts however those have ended, so that a task can record that its model is missing.
    """
    arrays: dict[tuple[Path, ...], list[Job]] = defaultdict(list)
    folders = {job.folder for job in jobs}
    for job in jobs:
        awaited = {one.parent for one in job.needs if not one.is_file()} & folders
        arrays[tuple(sorted(awaited))].append(job)
    tasks: dict[Path, str] = {}
    for number, (needed, members) in enumerate(arrays.items()):
        path, logs = folder / f"array-{number}.sh", str(folder).replace("%", "%%")
        command = ["sbatch", "--parsable", f"--output={logs}/%A_%a.log"]
        command += [f"--job-name={folder.parent.name}-{number}"]
        if needed:
            command += [f"--dependency=afterany:{':'.join(map(tasks.__getitem__, needed))}"]
        command += [*flags, str(path)]
        if dry_run:
            print(script(members) + shlex.join(command))
            array = f"JOB{number}"
        else:
            write_text(path, script(members))
            print(array := _ask(*command).strip().partition(";")[0])
        tasks.update({job.folder: f"{array}_{place}" for place, job in enumerate(members)})


def _ask(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise DepthplugError(f"{' '.join(command[:2])} failed: {' '.join(done.stderr.split())}")
    return done.stdout


class Allocation:
    """The one that this process runs in. Slurm itself requeues a job that it pre-empts."""

    def __init__(self) -> None:
        if (job := os.environ.get("SLURM_JOB_ID")) is None:
            raise DepthplugError("--in-slurm needs a Slurm job: submit with --slurm")
        # Without its index, the id of an array's last task would stand for the whole array.
        task = "_".join(os.environ.get(f"SLURM_ARRAY_{one}_ID", "") for one in ("JOB", "TASK"))
        self._id, self._port = job if task == "_" else task, 20_000 + int(job) % 10_000

    @property
    def rendezvous(self) -> str:
        """A node's name in Slurm need not be that of a host."""
        node = _ask("scontrol", "show", "hostnames").split()[0]
        address = re.search(r"NodeAddr=(\S+)", _ask("scontrol", "show", "node", node))
        return f"{address[1] if address else node}:{self._port}"

    def _stop(self) -> Stop:
        stop, about = Stop(), _ask("scontrol", "show", "job", self._id)
        limit, used = (_seconds(about, name) for name in ("TimeLimit", "RunTime"))
        if limit is not None and used is not None:
            end, margin = time.monotonic() + limit - used, min(_WARNING_SECONDS, limit / 3)
            stop.at, stop.deadline = end - margin, end - margin / 6
        return stop

    def run(self, jobs: Sequence[Job]) -> None:
        """Save before the time limit, and go on in another allocation."""
        stop = self._stop()

        def on_warning(*_: object) -> None:
            # Near the limit, the clock knows better: it leaves a short job time for its work.
            if stop.at - time.monotonic() > _WARNING_SECONDS + _EARLY_SECONDS:
                stop.within(_WARNING_SECONDS * 5 / 6)

        runner = Runner(stop)
        try:
            with handling(signal.SIGUSR1, on_warning):
                runner.run(jobs)
        except StoppedError as stopped:
            if stop.signal is not None:
                raise
            if not runner.progressed:
                reason = f"a whole allocation made no progress towards {stopped.step.makes}"
                write_text(stopped.job.folder / FAILED, f"{reason}\n")
                raise DepthplugError(f"{reason}: submit again with a longer --time") from None
            logger.info("the time is up, so job %s is requeued", self._id)
            _ask("scontrol", "requeue", self._id)


def _seconds(about: str, name: str) -> int | None:
    """A duration in what scontrol shows."""
    found = re.search(rf"\b{name}=(?:(\d+)-)?(\d+):(\d+):(\d+)", about)
    if found is None:
        return None
    days, hours, minutes, seconds = (int(one or 0) for one in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
