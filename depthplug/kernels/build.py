"""Compiling the C kernels at first use. Without them, PyTorch's own kernels serve."""

import ctypes
import functools
import hashlib
import logging
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch

logger = logging.getLogger(__name__)

_SOURCES = sorted(Path(__file__).parent.glob("csrc/*"))
_FLAGS = ["-O2", "-fPIC", "-fopenmp", "-fno-strict-aliasing", "-mfma", "-mavx2"]
_AVX512 = ["-mavx512f", "-mavx512vl", "-mavx512bw"]


@functools.cache
def library() -> ctypes.CDLL | None:
    """None without AVX2 or a C compiler, or with DEPTHPLUG_NATIVE=0."""
    if os.environ.get("DEPTHPLUG_NATIVE") == "0" or not torch.cpu._is_avx2_supported():
        return None
    try:
        loaded = ctypes.CDLL(str(_compiled()))
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        logger.info("decoding without the C kernels, which are faster: %s", error)
        return None
    word = ctypes.c_int64
    loaded.pack.argtypes, loaded.product.argtypes = [word] * 5, [word] * 4
    loaded.attend.argtypes, loaded.run.argtypes = [ctypes.c_char_p], [ctypes.c_char_p] * 2
    loaded.best_candidates.argtypes = [word] * 9
    return loaded


def _compiled() -> Path:
    flags = list(_FLAGS)
    if torch.cpu._is_avx512_supported():
        flags += _AVX512 + ["-mavx512vnni"] * torch.cpu._is_vnni_supported()
    digest = hashlib.sha256(repr([flags, *map(Path.read_bytes, _SOURCES)]).encode()).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "depthplug")
    path = cache / f"kernels-{digest[:16]}.so"
    if path.exists():
        return path
    cache.mkdir(parents=True, exist_ok=True)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    sources = [one for one in _SOURCES if one.suffix == ".c"]
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        call = functools.partial(subprocess.run, cwd=scratch, check=True, capture_output=True)
        call([*compiler, *flags, "-c", *sources])
        # Linked without OpenMP, it takes the one that PyTorch has loaded, and shares its threads.
        call([*compiler, "-shared", "-o", path.name, *(f"{one.stem}.o" for one in sources), "-lm"])
        Path(scratch, path.name).replace(path)
    return path
