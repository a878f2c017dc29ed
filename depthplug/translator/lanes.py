"""A running batch that the sentences of several jobs share."""

from collections import deque
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from depthplug.search.batch import REFILL_SHARE, Wanted, admit
from depthplug.search.beam import BeamSearch
from depthplug.search.hypotheses import Hypothesis
from depthplug.text.codec import Codec
from depthplug.translator.call import Setup

TagT = TypeVar("TagT")


class _Asked(NamedTuple):
    job: Hashable
    tag: object
    wanted: Wanted


class Lane(Generic[TagT]):
    """Its jobs take turns at the free rows, so that a long one does not hold up the others."""

    def __init__(self, setup: Setup, rows: int, codec: Codec) -> None:
        self._search = BeamSearch([setup.plan], setup.options, rows, codec.start)
        self._plan, self._prefix, self._rows = setup.plan, codec.prefix, rows
        self._waiting: dict[Hashable, deque[_Asked]] = {}
        self._running: dict[int, _Asked] = {}
        self._jobs: dict[Hashable, int] = {}  # with how many sentences each has here
        self._waited = 0  # steps

    @property
    def jobs(self) -> list[Hashable]:
        return list(self._jobs)

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    def ask(self, job: Hashable, tag: TagT, wanted: Wanted) -> None:
        self._waiting.setdefault(job, deque()).append(_Asked(job, tag, wanted))
        self._jobs[job] = self._jobs.get(job, 0) + 1

    def drop(self, job: Hashable) -> None:
        if self._jobs.pop(job, None):
            self._waiting.pop(job, None)
            numbers = {number for number, one in self._running.items() if one.job is job}
            self._running = {x: one for x, one in self._running.items() if x not in numbers}
            self._search.drop(numbers)

    def turn(self) -> list[tuple[TagT, list[Hypothesis]]]:
        """Admit, step and collect. Each output comes with its request's tag."""
        search = self._search
        free = min(search.free, self._rows - search.running)
        waiting = sum(self._jobs.values()) - len(self._running)
        # The encoder is slow on one sentence. So the fuller the batch, the longer new ones gather.
        self._waited = self._waited + 1 if waiting else 0
        is_due = max(waiting, self._waited) * REFILL_SHARE >= search.running
        if waiting and is_due and free >= min(-(-self._rows // REFILL_SHARE), waiting):
            self._waited = 0
            new = [self._next() for _ in range(min(free, waiting))]
            new.sort(key=lambda one: -len(one.wanted.tokens))
            if self._plan.model.decoder.device.type == "cpu":  # There, unused room costs nothing.
                search.reserve(max(one.wanted.limit for one in new) + 1, sparse=True)
            numbers = admit(search, self._plan, [one.wanted for one in new], self._prefix)
            self._running.update(zip(numbers, new, strict=True))
        search.step()
        return [(self._done(number), found) for number, found in search.collect().items()]

    def _next(self) -> _Asked:
        own = self._waiting.pop(job := next(iter(self._waiting)))
        if len(own) > 1:
            self._waiting[job] = own
        return own.popleft()

    def _done(self, number: int) -> TagT:
        job, tag, *_ = self._running.pop(number)
        self._jobs[job] -= 1
        if not self._jobs[job]:
            del self._jobs[job]
        return tag  # type: ignore[return-value]  # Before Python 3.11, no tuple is generic.
