"""Outputs that appear under their final name only when complete."""

import errno
import json
import os
import re
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from depthplug.base.errors import DepthplugError

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")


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


def same_file(one: Path | int, other: Path | int) -> bool:
    """Whether two paths or descriptors lead to one regular file."""
    try:
        first, second = os.stat(one), os.stat(other)
    except OSError:
        return False
    return stat.S_ISREG(first.st_mode) and os.path.samestat(first, second)


def check_writable(path: Path) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise DepthplugError(f"cannot write {path}: it is write-protected")


def inherit_access(scratch: Path, target: Path) -> None:
    """Make `scratch`, if need be, with the mode, group and owner of the `target` that it replaces.

    This comes before any writing, so that private text is never open to others.
    """
    if not target.exists():
        return
    check_writable(target)
    if not scratch.exists():
        scratch.touch(0o600)
    old = target.stat()
    with suppress(OSError):  # Only root may give a file away, and some file systems have no owners.
        os.chown(scratch, -1, old.st_gid)
        os.chown(scratch, old.st_uid, -1)
    shutil.copymode(target, scratch)


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def descriptor_of(path: Path) -> int | None:
    """That by which the shell has opened this file for the process, if it has."""
    descriptors = map(int, [*_DESCRIPTOR.findall(str(path)), 1, 2])
    return next((one for one in descriptors if same_file(path, one)), None)


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A scratch path to write to. It replaces `path` if the block ends without an error."""
    if path.is_dir():
        raise DepthplugError(f"{path} is a folder, but a file name is needed")
    if path.exists() and not path.is_file():  # a terminal, or a pipe
        yield path
        return
    if redirected := descriptor_of(path):
        with needing_room(path), _through_descriptor(redirected) as scratch:
            yield scratch
        return
    with needing_room(path):
        scratch = _beside(target := path.resolve())
        try:
            inherit_access(scratch, target)
            yield scratch
            os.replace(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def _through_descriptor(descriptor: int) -> Iterator[Path]:
    """For a file that the shell has opened, as in `--output /dev/stdout >> log`."""
    with tempfile.NamedTemporaryFile() as scratch:
        yield Path(scratch.name)
        sys.stdout.flush()
        with open(descriptor, "wb", closefd=False) as file:
            shutil.copyfileobj(scratch, file)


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
    with needing_room(path), _scratch_folder(target := path.resolve(), 0o777) as scratch:
        inherit_access(scratch, target)
        yield scratch
        os.replace(scratch, target)


@dataclass(frozen=True)
class Report:
    """The files that a command writes to its folder, which may hold others too.

    Attributes:
        index: the name of its JSON file.
        others: a regular expression for the relative paths of the rest.
    """

    index: str
    others: str

    def files(self, folder: Path) -> list[Path]:
        """Those that are in `folder` now."""
        names = re.compile(f"{re.escape(self.index)}|{self.others}")
        present = *folder.glob("*"), *folder.glob("*/*")
        return [one for one in present if names.fullmatch(str(one.relative_to(folder)))]

    @contextmanager
    def written(self, folder: Path, record: object) -> Iterator[Path]:
        """A scratch folder, whose files take the place of an earlier run's once all are written.

        The index gets `record`. It is away while the others move, so it never stands among a
        mixture.
        """
        index = folder / self.index
        with needing_room(folder), _scratch_folder(index, 0o700) as scratch, ExitStack() as moves:
            yield scratch
            write_json(moves.enter_context(whole_file(index)), record)  # The first in moves last.
            stale = set(self.files(folder)) - {index}
            for file in filter(Path.is_file, scratch.rglob("*")):
                stale.discard(target := folder / file.relative_to(scratch))
                shutil.copyfile(file, moves.enter_context(whole_file(target)))
            if index.is_file():
                index.resolve().unlink()
            for file in stale:
                file.unlink()
                if file.parent != folder and not any(file.parent.iterdir()):
                    file.parent.rmdir()


@contextmanager
def _scratch_folder(path: Path, mode: int) -> Iterator[Path]:
    scratch = _beside(path)
    scratch.mkdir(mode)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
