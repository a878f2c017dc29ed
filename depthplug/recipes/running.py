"""Running the jobs of an experiment on this machine. A failure stops only what needs that job."""

import logging
import os
import shlex
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from depthplug.base.cluster import STOP_FILE
from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_text
from depthplug.base.signals import handling_the_end
from depthplug.recipes.steps import FAILED, LAST_CHECKPOINT, Job, Step
from depthplug.recipes.training_record import write_record
from depthplug.runs.folder import locked
from depthplug.runs.processes import Stop, execute

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2


class StoppedError(DepthplugError):
    """The work was told to stop before it was finished."""

    exit_status = 128 + signal.SIGTERM

    def __init__(self, job: Job, step: Step) -> None:
        super().__init__(f"stopped before {step.makes} was made: a rerun resumes")
        self.job, self.step = job, step


class Runner:
    """A node that does not lead only trains, and else waits.

    Attributes:
        progressed: whether a step has been finished, or training has saved.
    """

    def __init__(self, stop: Stop, *, leads: bool = True) -> None:
        self._stop, self._leads, self.progressed = stop, leads, False

    def run(self, jobs: Sequence[Job]) -> None:
        failures = {}
        for job in jobs:
            (job.folder / FAILED).unlink(missing_ok=True)
        with handling_the_end(self._stop.on_signal):
            for job in jobs:
                if reason := self._attempt(job):
                    failures[job.name] = reason
        if failures:
            (name, reason), *others = failures.items()
            more = f"; so did {', '.join(one for one, _ in others)}" * bool(others)
            raise DepthplugError(f"{name} failed, as {reason}{more}: a rerun tries again")

    def _attempt(self, job: Job) -> str | None:
        """Why it failed, if it did."""
        if not self._leads:
            return self._run_steps(job)
        with locked(job.folder / ".lock") as is_ours:
            if not is_ours:
                return f"another process is at work in {job.folder}"
            if reason := self._run_steps(job):
                logger.warning("%s failed, as %s", job.name, reason)
                write_text(job.folder / FAILED, f"{reason}\n")
            return reason

    def _run_steps(self, job: Job) -> str | None:
        for model in job.needs:
            if not model.is_file():
                return f"it needs {model}, whose run has failed"
        for step in job.steps:
            if step.makes.exists():
                continue
            status, stopped = 0, self._stop.is_due
            if not stopped and (self._leads or step.batching):
                logger.info("%s", shlex.join(step.command))
                if step.batching:
                    status, stopped = self._train(step, job.folder)
                else:
                    status = execute(step.command, self._stop)
            if stopped or (status and self._stop.is_due):
                raise StoppedError(job, step)
            if status:
                return f"the command for {step.makes} ended with status {status}"
            if not self._leads and not self._wait(job, step):
                return f"node 0 could not make {step.makes}"
            if self._leads and step.batching:
                write_record(step.makes, step.batching, job.folder / LAST_CHECKPOINT)
            self.progressed = True
        return None

    def _train(self, step: Step, folder: Path) -> tuple[int, bool]:
        """Its status, and whether any node has asked it to stop."""
        request, last = folder / "stop", folder / LAST_CHECKPOINT
        if self._leads:
            request.unlink(missing_ok=True)
        before = last.exists() and last.stat().st_mtime_ns
        os.environ[STOP_FILE] = str(request)
        try:
            status = execute(step.command, self._stop)
        finally:
            del os.environ[STOP_FILE]
        self.progressed |= before != (last.exists() and last.stat().st_mtime_ns)
        return status, request.exists()

    def _wait(self, job: Job, step: Step) -> bool:
        logger.info("waiting for node 0 to make %s", step.makes)
        while not (step.makes.exists() or (job.folder / FAILED).exists()):
            if self._stop.is_due:
                raise StoppedError(job, step)
            time.sleep(_POLL_SECONDS)
        return step.makes.exists()
