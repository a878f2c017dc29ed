"""Lines that come at their own pace, as those of a pipe do."""

import queue
import threading
from collections.abc import Iterable, Iterator

_PAUSE_SECONDS = 0.05
_AHEAD = 256


class Arrivals(Iterator[str]):
    """A thread reads ahead, so that one can ask whether the next line has to be waited for."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._queue: queue.Queue[str | BaseException] = queue.Queue(_AHEAD)
        self._next: str | BaseException | None = None
        threading.Thread(target=self._read, args=(lines,), daemon=True).start()

    def _read(self, lines: Iterable[str]) -> None:
        try:
            for line in lines:
                self._queue.put(line)
            raise StopIteration
        except BaseException as error:
            self._queue.put(error)

    def pauses(self) -> bool:
        try:
            if self._next is None:
                self._next = self._queue.get(timeout=_PAUSE_SECONDS)
        except queue.Empty:
            return True
        return False

    def __next__(self) -> str:
        found = self._queue.get() if self._next is None else self._next
        self._next = None if isinstance(found, str) else found
        if isinstance(found, str):
            return found
        raise found
