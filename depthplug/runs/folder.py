"""The output folder of a long run, which a second command may go on in."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_folder, write_json
from depthplug.base.records import read_record

FORMAT_VERSION = 1
UNFINISHED = "unfinished"
_BLOCK, _MOST_BLOCKS = 2**20, 256


def fingerprint(paths: Iterable[Path]) -> str:
    """Of the contents. A large file gives its size, and evenly spaced blocks."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(str(size := path.stat().st_size).encode())
        with path.open("rb") as file:
            for start in range(0, size, max(_BLOCK, size // _MOST_BLOCKS)):
                file.seek(start)
                digest.update(file.read(_BLOCK))
    return digest.hexdigest()


def data_fingerprint(data: Path) -> str:
    """Of the training data in a prepared folder."""
    patterns = "train*.bin", "train*.idx", "dict*.txt"
    return fingerprint(sorted(path for one in patterns for path in data.glob(one)))


def differences(earlier: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    """The names of what both records know, and disagree on."""
    return [name for name, value in now.items() if earlier.get(name, value) != value]


@contextmanager
def locked(path: Path, *, wait: bool = False) -> Iterator[bool]:
    """Whether this process has the file. Its commands keep the lock, even if it is killed."""
    with path.open("a") as file:
        is_ours = True
        with suppress(OSError):  # Some cluster file systems have no locks.
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                is_ours = False
        os.set_inheritable(file.fileno(), True)
        yield is_ours


@contextmanager
def begun(
    out: Path, command: str, identity: Mapping[str, object], fill: Callable[[Path], None]
) -> Iterator[dict[str, Any]]:
    """Only the same run may go on in a folder, and only one process. It gets its record.

    One that has come to its `finish` goes on too, and its record then has what it had spent.

    Args:
        identity: JSON values, by what the user would call them.
        fill: writes into the new folder. Until it has done so, there is none.
    """
    record = out / UNFINISHED / f"{command}.json"
    failed = record.with_name("failed")
    if failed.is_file() and record.is_file():  # It has left nothing to go on with.
        earlier = read_record(record, FORMAT_VERSION)
        own = earlier.get("folders", [UNFINISHED]) if differences(earlier, identity) else []
        for folder in (one for one in out.iterdir() if one.name in own):
            shutil.rmtree(folder)
    if not record.is_file() and (out / record.name).is_file():
        _check_same(out, earlier := read_record(out / record.name, FORMAT_VERSION), identity)
        with whole_folder(out / UNFINISHED) as folder:
            write_json(folder / record.name, {**earlier, "folders": [UNFINISHED]})
    if not record.is_file():
        with whole_folder(out) as folder:
            (folder / UNFINISHED).mkdir()
            fill(folder)
            own = {"format_version": FORMAT_VERSION, "folders": sorted(os.listdir(folder))}
            write_json(folder / UNFINISHED / record.name, {**own, **identity})
    _check_same(out, found := read_record(record, FORMAT_VERSION), identity)
    with locked(record) as is_ours:
        if not is_ours:
            raise DepthplugError(f"another `depthplug {command}` works in {out}")
        failed.unlink(missing_ok=True)
        try:
            yield found
        except DepthplugError:
            if not any(record.parent.rglob("checkpoint*.pt")):
                failed.touch()
            raise


def _check_same(out: Path, record: Mapping[str, object], identity: Mapping[str, object]) -> None:
    for name in differences(record, identity):
        raise DepthplugError(f"{out} was begun with another {name}: choose another --out")


def finish(out: Path, command: str, record: Mapping[str, object]) -> None:
    """Within `begun`. Its `record` is kept, so that a later command can go on."""
    write_json(out / f"{command}.json", record)
    shutil.rmtree(out / UNFINISHED)
