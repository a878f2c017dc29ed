"""Replaying a decoding step as a CUDA graph, which spares a GPU the launch of each operation.

A graph reads and writes fixed addresses. So it keeps the tensors that it was captured on, and a
later batch of the same shapes moves into those.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Step = Callable[[], object]

_MOST_GRAPHS = 64
_MOST_BYTES = 2**31  # in the tensors of all graphs but the newest


def is_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


class _Graph(NamedTuple):
    replay: Step
    tensors: list[Tensor]


class Graphs(threading.local):
    """Those that this thread has captured for one packed decoder, the latest used last."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, _Graph] = {}
        self._capturing: tuple[torch.cuda.Stream, tuple[int, int]] | None = None

    def run(self, key: Hashable, tensors: Sequence[Tensor], step: Step) -> Step:
        """Take one `step`, and return what takes the next ones.

        Args:
            key: all that decides what the step does, beside the shapes of `tensors`.
            tensors: all that it reads or writes but the weights. It must change nothing else.
        """
        key = key, *(one.shape for one in tensors)
        if (graph := self._graphs.pop(key, None)) is None:
            graph = _Graph(
                self._capture(step, tensors[0].device), [one.detach() for one in tensors]
            )
        else:
            for own, given in zip(graph.tensors, tensors, strict=True):
                given.set_(own.copy_(given))  # type: ignore[call-overload]
            graph.replay()
        while self._graphs and (len(self._graphs) >= _MOST_GRAPHS or self._bytes() > _MOST_BYTES):
            del self._graphs[next(iter(self._graphs))]
        self._graphs[key] = graph
        return graph.replay

    def _bytes(self) -> int:
        return sum(one.nbytes for graph in self._graphs.values() for one in graph.tensors)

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
