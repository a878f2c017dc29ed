"""Outputs that appear under their final name only when complete."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from depthplug.base.errors import DepthplugError

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@contextmanager
def needing_room(path: object) -> Iterator[None]:
    """Name `path` if the disk is full. PyTorch hides that behind an error of its own."""
    try:
        yield
    except (OSError, RuntimeError, DepthplugError) as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, OSError) and cause.errno in _NO_ROOM:
                raise DepthplugError(f"cannot write {path}: {cause.strerror}") from error
            cause = cause.__context__
        raise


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
    with needing_room(path):
        scratch = _beside(target := path.resolve())
        try:
            yield scratch
            os.replace(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a whole UTF-8 file."""
    with whole_file(path) as scratch:
        scratch.write_bytes(text.encode())


def write_json(path: Path, record: object) -> None:
    """Write a whole JSON file, for people to read too."""
    write_text(path, json.dumps(record, indent=2) + "\n")


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """A scratch folder to fill. It becomes `path`, which must not hold anything yet."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise DepthplugError(f"{path} already exists: remove it, or choose another --out")
    with needing_room(path), _scratch_folder(target := path.resolve()) as scratch:
        yield scratch
        os.replace(scratch, target)


@contextmanager
def whole_report(index: Path, report: object) -> Iterator[Path]:
    """A scratch folder, whose files join or replace those beside `index` once all are written.

    `index` gets the `report` as JSON. It is away while the others move, so it never stands among
    a mixture.
    """
    with needing_room(index.parent), _scratch_folder(index) as scratch, ExitStack() as moves:
        yield scratch
        write_json(moves.enter_context(whole_file(index)), report)  # The first in moves last.
        for file in filter(Path.is_file, scratch.rglob("*")):
            target = index.parent / file.relative_to(scratch)
            shutil.copyfile(file, moves.enter_context(whole_file(target)))
        if index.is_file():
            index.resolve().unlink()


@contextmanager
def _scratch_folder(path: Path) -> Iterator[Path]:
    scratch = _beside(path)
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
