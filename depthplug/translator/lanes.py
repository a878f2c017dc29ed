"""A running batch that the sentences of several jobs share."""

from collections import deque
from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

from depthplug.nn.masks import padded
from depthplug.search.batch import REFILL_SHARE
from depthplug.search.beam import BeamSearch
from depthplug.search.hypotheses import Hypothesis
from depthplug.text.codec import Codec
from depthplug.translator.call import Setup
from depthplug.translator.rounds import Request

TagT = TypeVar("TagT")
_MOST_PADDING = 32  # On a CPU, so many tokens cost the encoder more than a further call does.


class _Asked(NamedTuple):
    job: Hashable
    tag: object
    request: Request
    limit: int


class Lane(Generic[TagT]):
    """Its jobs take turns at the free rows, so that a long one does not hold up the others."""

    def __init__(self, setup: Setup, rows: int, codec: Codec) -> None:
        self._search = BeamSearch([setup.plan], setup.options, rows, codec.start)
        self._encoder, self._prefix, self._rows = setup.plan.model.encoder, codec.prefix, rows
        self._waiting: dict[Hashable, deque[_Asked]] = {}
        self._running: dict[int, _Asked] = {}
        self._jobs: dict[Hashable, int] = {}  # with how many sentences each has here

    @property
    def jobs(self) -> list[Hashable]:
        return list(self._jobs)

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    def ask(self, job: Hashable, tag: TagT, request: Request, limit: int) -> None:
        self._waiting.setdefault(job, deque()).append(_Asked(job, tag, request, limit))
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
        if waiting and free >= min(-(-self._rows // REFILL_SHARE), waiting):
            for group in self._groups([self._next() for _ in range(min(free, waiting))]):
                sources, encoder = [one.request.tokens for one in group], self._encoder
                numbers = search.admit(
                    padded(sources, encoder.pad, encoder.device, left=True),
                    [one.limit for one in group],
                    [self._prefix] * len(group),
                    [one.request.seed for one in group],
                )
                self._running.update(zip(numbers, group, strict=True))
        search.step()
        return [(self._done(number), found) for number, found in search.collect().items()]

    def _next(self) -> _Asked:
        own = self._waiting.pop(job := next(iter(self._waiting)))
        if len(own) > 1:
            self._waiting[job] = own
        return own.popleft()

    def _groups(self, new: list[_Asked]) -> Iterator[list[_Asked]]:
        """Of like lengths."""
        new.sort(key=lambda one: -len(one.request.tokens))
        start = padding = 0
        for place, one in enumerate(new if self._encoder.device.type == "cpu" else ()):
            padding += len(new[start].request.tokens) - len(one.request.tokens)
            if padding > _MOST_PADDING and self._search.refills:
                yield new[start:place]
                start, padding = place, 0
        yield new[start:]

    def _done(self, number: int) -> TagT:
        job, tag, *_ = self._running.pop(number)
        self._jobs[job] -= 1
        if not self._jobs[job]:
            del self._jobs[job]
        return tag  # type: ignore[return-value]  # Before Python 3.11, no tuple is generic.
