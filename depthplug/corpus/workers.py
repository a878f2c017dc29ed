"""Work on a stream in several processes, in order and in bounded memory."""

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

CHUNK = 1000

_work: Callable[[Any], Any]  # in a worker


def map_chunks(
    build: Callable[[], Callable[[list[ItemT]], ResultT]], items: Iterable[ItemT], workers: int
) -> Iterator[ResultT]:
    """The result for each chunk of `items`. Each process calls `build` once, for the function."""
    stream = iter(items)
    chunks = iter(lambda: list(islice(stream, CHUNK)), [])
    first = list(islice(chunks, workers))
    if len(first) <= 1:
        yield from map(build(), chain(first, chunks))
        return
    # Not `Pool.imap`, which reads its input as fast as it can.
    waiting: deque[Future[ResultT]] = deque()
    with ProcessPoolExecutor(len(first), initializer=_start, initargs=(build,)) as pool:
        for chunk in chain(first, chunks):
            waiting.append(pool.submit(_run, chunk))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _start(build: Callable[[], Callable[[Any], Any]]) -> None:
    global _work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports it.
    _work = build()


def _run(chunk: list[Any]) -> Any:
    return _work(chunk)
