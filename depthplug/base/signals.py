"""Handlers of signals that hold for a block of code."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

Handler = Callable[[int, object], None]


@contextmanager
def handling(number: int, handler: Handler) -> Iterator[None]:
    earlier = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, earlier)


@contextmanager
def handling_the_end(handler: Handler) -> Iterator[None]:
    """For the signals that tell a process to end, unless it ignores them, as under nohup."""
    with ExitStack() as handlers:
        for number in signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) != signal.SIG_IGN:
                handlers.enter_context(handling(number, handler))
        yield
