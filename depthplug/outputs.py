"""Outputs that appear under their final name only when complete."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from depthplug.errors import DepthplugError


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A scratch path to write to. It replaces `path` if the block ends without an error."""
    if path.is_dir():
        raise DepthplugError(f"{path} is a folder, but a file name is needed")
    if path.exists() and not path.is_file():  # /dev/stdout, or a named pipe
        yield path
        return
    path = path.resolve()
    scratch = _beside(path)
    try:
        yield scratch
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a whole UTF-8 file."""
    with whole_file(path) as scratch:
        scratch.write_bytes(text.encode())


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """A scratch folder to fill. It becomes `path`, which must not hold anything yet."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise DepthplugError(f"{path} already exists: remove it, or choose another --out")
    path = path.resolve()
    scratch = _beside(path)
    scratch.mkdir()
    try:
        yield scratch
        os.replace(scratch, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
