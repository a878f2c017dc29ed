"""The output folder of a long run, which a second command may go on in."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_folder, write_json
from depthplug.base.records import read_record

FORMAT_VERSION = 1
UNFINISHED = "unfinished"


@contextmanager
def begun(
    out: Path, command: str, identity: Mapping[str, object], fill: Callable[[Path], None]
) -> Iterator[None]:
    """Only the same run may go on in a folder, and only one process.

    Args:
        identity: JSON values, by what the user would call them.
        fill: writes into the new folder. Until it has done so, there is none.
    """
    record = out / UNFINISHED / f"{command}.json"
    failed = record.with_name("failed")
    if (
        failed.is_file() and record.is_file() and _difference(record, identity)
    ):  # It has left nothing to go on with.
        own = read_record(record, FORMAT_VERSION).get("folders", [UNFINISHED])
        for folder in (one for one in out.iterdir() if one.name in own):
            shutil.rmtree(folder)
    if not record.is_file():
        with whole_folder(out) as folder:
            (folder / UNFINISHED).mkdir()
            fill(folder)
            own = {"format_version": FORMAT_VERSION, "folders": sorted(os.listdir(folder))}
            write_json(folder / UNFINISHED / record.name, {**own, **identity})
    if name := _difference(record, identity):
        raise DepthplugError(f"{out} was begun with another {name}: choose another --out")
    with record.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise DepthplugError(f"another `depthplug {command}` works in {out}") from error
        os.set_inheritable(file.fileno(), True)
        failed.unlink(missing_ok=True)
        try:
            yield
        except DepthplugError:
            if not any(record.parent.rglob("checkpoint*.pt")):
                failed.touch()
            raise


def _difference(record: Path, identity: Mapping[str, object]) -> str | None:
    earlier = read_record(record, FORMAT_VERSION)
    return next((name for name, value in identity.items() if earlier.get(name) != value), None)
