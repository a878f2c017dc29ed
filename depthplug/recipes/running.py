"""Running the steps of an experiment here, or as Slurm job arrays."""

import logging
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_text
from depthplug.recipes.experiment import Step

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2
_WARNING_SECONDS = 120  # before a job's time limit


def run_steps(steps: Iterable[Step], *, leads: bool = True) -> None:
    """Run those that are not finished. A node that does not lead only trains, and else waits."""
    for step in steps:
        if step.makes.exists():
            continue
        if leads or step.trains:
            logger.info("%s", shlex.join(step.command))
            if status := execute(step.command):
                raise DepthplugError(
                    f"the command for {step.makes} failed with status {status}: a rerun resumes"
                )
        if leads and step.trains:
            step.makes.touch()
        if not leads:
            logger.info("waiting for node 0 to make %s", step.makes)
            while not step.makes.exists():
                time.sleep(_POLL_SECONDS)


def execute(command: list[str]) -> int:
    """With this Python's own commands first on the PATH."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return subprocess.call(command, env={**os.environ, "PATH": path})


def job_script(tasks: Sequence[list[str]], nodes: int, gpus: int, *, cpu: bool) -> str:
    """A Slurm array with a task for each command, which must accept --in-slurm."""
    options = [
        f"--array=0-{len(tasks) - 1}",
        f"--nodes={nodes}",
        "--ntasks-per-node=1",
        f"--cpus-per-task={gpus if cpu else 4 * gpus}",
        *([] if cpu else [f"--gres=gpu:{gpus}"]),
        "--requeue",
        f"--signal=B:USR1@{_WARNING_SECONDS}",
        "--open-mode=append",
    ]
    cases = [
        f"  {place}) exec {shlex.join([*task, '--in-slurm'])} ;;"
        for place, task in enumerate(tasks)
    ]
    head = ["#!/bin/sh", *(f"#SBATCH {one}" for one in options)]
    return "\n".join([*head, 'case "$SLURM_ARRAY_TASK_ID" in', *cases, "esac", ""])


def submit(scripts: Sequence[str], folder: Path, flags: list[str], *, dry_run: bool) -> None:
    """Submit the arrays, each to start when the one before has succeeded."""
    earlier = None
    for stage, script in enumerate(scripts):
        path, logs = folder / f"stage-{stage}.sh", str(folder).replace("%", "%%")
        command = ["sbatch", "--parsable", f"--output={logs}/%A_%a.log"]
        command += [f"--job-name={folder.parent.name}-{stage}"]
        if earlier is not None:
            command += [f"--dependency=afterok:{earlier}", "--kill-on-invalid-dep=yes"]
        command += [*flags, str(path)]
        if dry_run:
            print(script + shlex.join(command))
            earlier = f"JOB{stage}"
            continue
        write_text(path, script)
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise DepthplugError(f"sbatch refused {path}: {' '.join(done.stderr.split())}")
        earlier = done.stdout.strip().partition(";")[0]
        print(earlier)


def enter_slurm_job() -> str:
    """Have this job requeued before its time runs out, and return its nodes' rendezvous.

    Slurm itself requeues a job that is pre-empted or loses a node.
    """
    if (job := os.environ.get("SLURM_JOB_ID")) is None:
        raise DepthplugError("--in-slurm needs a Slurm job: submit with --slurm")
    # Without its index, the id of an array's last task would stand for the whole array.
    task = "_".join(os.environ.get(f"SLURM_ARRAY_{one}_ID", "") for one in ("JOB", "TASK"))
    requeue = ["scontrol", "requeue", job if task == "_" else task]
    signal.signal(signal.SIGUSR1, lambda *_: subprocess.call(requeue))
    hosts = subprocess.run(["scontrol", "show", "hostnames"], capture_output=True, text=True)
    return f"{hosts.stdout.split()[0]}:{20_000 + int(job) % 10_000}"
