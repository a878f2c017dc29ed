"""The C kernels of this processor. C trusts its pointers, so its callers check every tensor."""

import ctypes
import functools
import logging
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

from depthplug.base.errors import DepthplugError
from depthplug.kernels import build

logger = logging.getLogger(__name__)

VARIABLE = "DEPTHPLUG_NATIVE"
_TYPES: dict[str, Any] = {"q": ctypes.c_int64, "d": ctypes.c_double, "s": ctypes.c_char_p}
_ARGUMENTS = {
    "pack": "qqqqqq",
    "select_outputs": "qqqq",
    "sum_weights": "q",
    "product": "qqqq",
    "advance": "sqqqqqqqqq",
    "norm_forward": "sq",
    "norm_backward": "sqqqq",
    "dropout": "qqqqq",
    "cross_entropy": "qqqqddq",
}


def is_off() -> bool:
    return os.environ.get(VARIABLE) == "0"


@functools.cache
def library() -> ctypes.CDLL | None:
    """That of the best instruction set, or of the one that `VARIABLE` names."""
    named = os.environ.get(VARIABLE, "")
    if named not in ("", "0", "1", *build.OWN_SETS):
        raise DepthplugError(f"{VARIABLE}={named}: must be 0 or one of {', '.join(build.OWN_SETS)}")
    choices = [named] if named in build.OWN_SETS else [] if is_off() else list(build.OWN_SETS)
    reason: object = "this processor has none of their instruction sets"
    for instructions in choices:
        try:
            if (loaded := load(instructions)) is not None:
                return loaded
        except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
            reason = error
    if named in build.OWN_SETS:
        raise DepthplugError(f"{VARIABLE}={named}: {reason}")
    if choices:
        logger.info("running without the C kernels, which are faster: %s", reason)
    return None


def load(instructions: str) -> ctypes.CDLL | None:
    """None if the processor lacks them. A checkout that was never built compiles them, once."""
    if not (path := build.BUILT / build.file_name(instructions)).exists():
        path = Path(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "depthplug", path.name
        )
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            question = [one for one in build.SOURCES if one.stem == "processor"]
            build.compile_library(instructions, probe := Path(scratch, "probe.so"), question)
            if not ctypes.CDLL(str(probe)).usable():
                return None
        build.compile_library(instructions, path)
    _share_openmp()
    if not (loaded := ctypes.CDLL(str(path))).usable():
        return None
    for name, types in _ARGUMENTS.items():
        getattr(loaded, name).argtypes = [_TYPES[one] for one in types]
    vars(loaded)["instructions"] = instructions
    return loaded


def _share_openmp() -> None:
    """The kernels take PyTorch's OpenMP, and so its threads. Its Arm wheels do not show that."""
    if not hasattr(process := ctypes.CDLL(None), "omp_get_thread_num"):
        function = getattr(ctypes.CDLL(torch._C.__file__), "omp_get_thread_num", None)
        if process.dladdr(function, found := (ctypes.c_char_p * 4)()):
            ctypes.CDLL(os.fsdecode(found[0] or b""), ctypes.RTLD_GLOBAL)


def required() -> ctypes.CDLL:
    loaded = library()
    assert loaded is not None
    return loaded


def supports(tensor: torch.Tensor, dtype: torch.dtype = torch.float32) -> bool:
    return tensor.dtype is dtype and tensor.is_cpu and library() is not None
