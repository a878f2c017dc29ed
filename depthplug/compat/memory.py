"""Two settings of a training process, which each save a tenth of a small model's step."""

import ctypes
import functools
import gc

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt


@functools.cache
def settle(on_cpu: bool) -> None:
    """Call it when the model and the data have been loaded."""
    gc.freeze()  # Else the collector walks all of PyTorch and fairseq every few steps.
    if on_cpu and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # What a step frees is kept for the next, as fresh pages cost more than filling them.
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_MMAP_THRESHOLD, 2**25)
