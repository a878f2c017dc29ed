"""Compiling the C kernels, once for each instruction set. setup.py runs this file on its own."""

import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = sorted(Path(__file__).parent.glob("csrc/*.c"))
BUILT = Path(__file__).parent / "built"
FLAGS = "-O2 -fPIC -fopenmp -fno-strict-aliasing"
_AVX2 = "-mavx2 -mfma -mf16c"
_AVX512 = f"{_AVX2} -mavx512f -mavx512vl -mavx512bw"
INSTRUCTION_SETS = {
    "x86_64": {
        "amx": f"{_AVX512} -mavx512vnni -mamx-tile -mamx-int8 -mamx-bf16 -mprfchw",
        "vnni": f"{_AVX512} -mavx512vnni",
        "avx512": _AVX512,
        "avx2": _AVX2,
    },
    "aarch64": {"dotprod": "-march=armv8.2-a+dotprod", "neon": "-march=armv8-a"},
}
"""For each kind of machine, the compiler's flags, with the fastest set first."""
OWN_SETS = INSTRUCTION_SETS.get(platform.machine(), {})


def file_name(instructions: str) -> str:
    """It follows the sources, as C trusts that Python lays its structures out as they say."""
    sources = sorted(SOURCES[0].parent.glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    return f"{instructions}-{digest[:12]}.so"


def compile_library(instructions: str, path: Path, sources: Sequence[Path] = SOURCES) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        objects = [f"{one.stem}.o" for one in sources]
        for arguments in (
            [*FLAGS.split(), *OWN_SETS[instructions].split(), "-c", *map(str, sources)],
            # Linked without OpenMP, it takes the one that PyTorch has loaded, and its threads.
            ["-shared", "-o", path.name, *objects, "-lm"],
        ):
            subprocess.run([*compiler, *arguments], cwd=scratch, check=True, capture_output=True)
        Path(scratch, path.name).replace(path)


def build_all() -> list[str]:
    """Bring `BUILT` up to date. Returns why any instruction set is missing from it."""

    def build(instructions: str) -> str:
        try:
            if not (path := BUILT / file_name(instructions)).exists():
                compile_library(instructions, path)
        except (OSError, subprocess.CalledProcessError) as error:
            return f"{instructions}: {getattr(error, 'stderr', error)}"
        return ""

    for stale in {*BUILT.glob("*.so")} - {BUILT / file_name(one) for one in OWN_SETS}:
        stale.unlink(missing_ok=True)
    with ThreadPoolExecutor() as pool:
        return list(filter(None, pool.map(build, OWN_SETS)))
