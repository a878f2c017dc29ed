"""The output folder of a long run, which a second command may go on in."""

import fcntl
import os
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
    if not record.is_file():
        with whole_folder(out) as folder:
            written = {"format_version": FORMAT_VERSION, **identity}
            write_json(folder / UNFINISHED / record.name, written)
            fill(folder)
    earlier = read_record(record, FORMAT_VERSION)
    for name in (name for name, value in identity.items() if earlier.get(name) != value):
        raise DepthplugError(f"{out} was begun with another {name}: choose another --out")
    with record.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise DepthplugError(f"another `depthplug {command}` works in {out}") from error
        os.set_inheritable(file.fileno(), True)
        yield
