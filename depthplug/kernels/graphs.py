"""Replaying a decoding step as a CUDA graph, which spares a GPU the launch of each operation.

A graph reads and writes fixed addresses. So it keeps the tensors that it was captured on, and a
later search of the same shapes moves into those.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

Step = Callable[[], object]

_MOST_KEPT = 64
_MOST_BYTES = 2**31  # in the tensors of all graphs but the newest


def is_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


class _Entry:
    """Some tensors, and the graphs that were captured on them."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = [one.detach() for one in tensors]
        self.replays: dict[Hashable, Step] = {}
        self.holder: Callable[[], object] = lambda: None


class Lease:
    """While it lives, no other search gets its graphs."""

    def __init__(self, graphs: "Graphs", key: Hashable, entry: _Entry) -> None:
        self.key, self._graphs, self._entry = key, graphs, entry
        entry.holder = weakref.ref(self)

    def run(self, size: Hashable, step: Step) -> None:
        """Take one `step`, which does the same whenever it has this `size`."""
        if (replay := self._entry.replays.get(size)) is None:
            self._entry.replays[size] = self._graphs._capture(step, self._entry.tensors[0].device)
        else:
            replay()


class Graphs(threading.local):
    """Those that this thread has captured for one packed decoder, the latest used last."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._capturing: tuple[torch.cuda.Stream, tuple[int, int]] | None = None

    def __deepcopy__(self, _: object) -> "Graphs":
        return Graphs()

    def lease(self, key: Hashable, tensors: Sequence[Tensor], held: Lease | None) -> Lease:
        """In place of any that is `held`.

        Args:
            key: all that decides what a step does, beside the shapes of `tensors`.
            tensors: all that it reads or writes but the weights. It must change nothing else.
        """
        key = key, *(one.shape for one in tensors)
        if held is not None and held.key == key:
            return held
        if (entry := self._entries.pop(key, None)) is None or entry.holder() is not None:
            for one in tensors if held else ():  # The graphs that are let go keep their memory.
                one.set_(one.clone())  # type: ignore[call-overload]
            entry = _Entry(tensors)
        else:
            for own, given in zip(entry.tensors, tensors, strict=True):
                given.set_(own.copy_(given))  # type: ignore[call-overload]
        while self._entries and (len(self._entries) >= _MOST_KEPT or self._bytes() > _MOST_BYTES):
            del self._entries[next(iter(self._entries))]
        self._entries[key] = entry
        return Lease(self, key, entry)

    def _bytes(self) -> int:
        return sum(one.nbytes for entry in self._entries.values() for one in entry.tensors)

    def _capture(self, step: Step, device: torch.device) -> Step:
        """It takes one step, which is also the warm-up that a capture needs."""
        if self._capturing is None:  # One step's scratch is free when the next begins.
            self._capturing = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        (stream, pool), usual = self._capturing, torch.cuda.current_stream(device)
        stream.wait_stream(usual)
        with torch.cuda.device(device), torch.cuda.stream(stream):
            step()
            graph = torch.cuda.CUDAGraph()
            with torch.inference_mode(False):  # It makes tensors that every later capture changes.
                graph.capture_begin(pool, capture_error_mode="thread_local")  # type: ignore[arg-type]
            try:
                step()
            finally:
                graph.capture_end()
        usual.wait_stream(stream)
        return graph.replay
