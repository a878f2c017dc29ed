"""One thread that takes the lines of concurrent calls through shared running batches."""

import os
import queue
import threading
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, cast

import torch

from depthplug.search.batch import REFILL_SHARE, Wanted, rows_for
from depthplug.search.beam import checked
from depthplug.search.hypotheses import Hypothesis
from depthplug.text.lines import Numbered
from depthplug.translator.call import Call
from depthplug.translator.lanes import Lane
from depthplug.translator.rounds import Request, Work
from depthplug.translator.translation import Translation

_IDLE_SECONDS = 30  # Then the thread ends, and its caches go.
_IDLE_LANES = 4
_SHORT = 2000  # More characters would hold up an event loop while they become tokens.


@dataclass(eq=False)
class _Job:
    call: Call
    found: list[Any]
    missing: int
    future: Future[list[Translation]]


@dataclass(eq=False)
class _Line:
    """Its `work` goes on when none of the `outputs` is missing."""

    job: _Job
    place: int
    work: Work[Translation]
    outputs: list[Any] = field(default_factory=list)
    missing: int = 0


_Requests = list[tuple[_Line, int, Request]]


class Scheduler:
    """Each way to search has a lane of its own, and the lanes step in turn."""

    def __init__(self) -> None:
        self._start_anew()

    def _start_anew(self) -> None:
        self._process, self._has_thread = os.getpid(), False
        self._lock, self._alone = threading.Lock(), threading.Lock()
        self._inbox: queue.SimpleQueue[_Requests | _Job] = queue.SimpleQueue()  # new, or given up
        self._lanes: dict[Hashable, Lane[tuple[_Line, int]]] = {}
        self._jobs: set[_Job] = set()

    def translate(self, call: Call, lines: Sequence[Numbered]) -> list[Translation]:
        """A caller does its own work if it has the model to itself, or enough lines for a batch."""
        if call.follows_batch or len(lines) * REFILL_SHARE >= call.options.batch_size > 1:
            return call.translate(lines)
        if self._process != os.getpid():  # A fork has no thread, and may have locks that are held.
            self._start_anew()
        if not self._jobs and self._alone.acquire(blocking=False):
            try:
                return call.translate(lines)
            finally:
                self._alone.release()
        future = self.submit(call, lines)
        try:
            return future.result()
        finally:
            future.cancel()

    async def translate_async(self, call: Call, lines: Sequence[Numbered]) -> list[Translation]:
        import asyncio  # It would slow every command's start.

        if call.follows_batch:
            return await asyncio.to_thread(call.translate, lines)
        if sum(len(line) + 1 for _, line in lines) <= _SHORT:
            return await asyncio.wrap_future(self.submit(call, lines))
        future = Future[list[Translation]]()
        try:
            await asyncio.to_thread(self.submit, call, lines, future)
            return await asyncio.wrap_future(future)
        finally:
            future.cancel()

    def submit(
        self, call: Call, lines: Sequence[Numbered], future: Future[list[Translation]] | None = None
    ) -> Future[list[Translation]]:
        """The caller splits them into tokens. Cancelling the future frees their rows."""
        if self._process != os.getpid():
            self._start_anew()
        job = _Job(call, [None] * len(lines), len(lines), future or Future())
        if not lines:
            job.future.set_result([])
        own = (_Line(job, place, call.work(*one)) for place, one in enumerate(lines))
        if wanted := [one for line in own for one in _go_on(line, None)]:
            wanted.sort(key=lambda one: -len(one[2].tokens))
            self._jobs.add(job)
            job.future.add_done_callback(lambda _: self._forget(job))
            with self._lock:
                self._inbox.put(wanted)
                if not self._has_thread:
                    threading.Thread(target=self._run, name="depthplug", daemon=True).start()
                    self._has_thread = True
        return job.future

    def _forget(self, job: _Job) -> None:
        self._jobs.discard(job)
        if job.missing:
            self._inbox.put(job)

    def _run(self) -> None:
        torch.get_num_threads()  # This gives a new thread the process's number.
        while self._read_inbox():
            for key, lane in list(self._lanes.items()):
                if lane.is_busy:
                    self._turn(key, lane)

    def _read_inbox(self) -> bool:
        """It waits if there is no work, and says whether to go on."""
        while not self._inbox.empty() or not any(one.is_busy for one in self._lanes.values()):
            try:
                news = self._inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with self._lock:
                    if self._inbox.empty():
                        self._lanes, self._has_thread = {}, False
                        return False
                continue
            if isinstance(news, _Job):
                for lane in self._lanes.values():
                    lane.drop(news)
            else:
                with _failing(news[0][0].job):
                    self._ask(news)
        return True

    def _ask(self, wanted: _Requests) -> None:
        for line, place, request in wanted:
            if line.job.future.done():
                return
            call = line.job.call
            setup, limit = call.setup(request), call.limit(request)
            setup.options.check_limit(limit)
            key = setup.key, (rows := rows_for(len(request.tokens), setup.size))
            if (lane := self._lanes.pop(key, None)) is None:
                idle = [name for name, one in self._lanes.items() if not one.is_busy]
                for name in idle[:-_IDLE_LANES]:
                    del self._lanes[name]
                lane = Lane(setup, rows, call.codec)
            self._lanes[key] = lane  # The latest used is the last.
            lane.ask(line.job, (line, place), Wanted(request.tokens, limit, request.seed))

    def _turn(self, key: Hashable, lane: Lane[tuple[_Line, int]]) -> None:
        try:
            done = lane.turn()
        except Exception as error:  # Such as a lack of memory, which is no one job's fault
            del self._lanes[key]
            for job in lane.jobs:
                with suppress(InvalidStateError):
                    cast(_Job, job).future.set_exception(error)
            return
        for (line, place), outputs in done:
            with _failing(line.job):
                line.outputs[place], line.missing = checked(outputs), line.missing - 1
                if not line.missing:
                    self._ask(_go_on(line, line.outputs))


@contextmanager
def _failing(job: _Job) -> Iterator[None]:
    """An error ends this job alone."""
    try:
        yield
    except Exception as error:
        with suppress(InvalidStateError):
            job.future.set_exception(error)


def _go_on(line: _Line, outputs: list[list[Hypothesis]] | None) -> _Requests:
    """What the line asks for next. The last line of a job to end gives the job its result."""
    job = line.job
    try:
        requests = next(line.work) if outputs is None else line.work.send(outputs)
    except StopIteration as stop:
        job.found[line.place], job.missing = stop.value, job.missing - 1
        if not job.missing:
            job.future.set_result(job.found)
        return []
    line.outputs, line.missing = [None] * len(requests), len(requests)
    return [(line, place, one) for place, one in enumerate(requests)]
