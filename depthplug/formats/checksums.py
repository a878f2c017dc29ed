"""The checksums that `torch.save` writes, and `torch.load` does not look at."""

import os
import zipfile
from contextlib import suppress
from functools import lru_cache

from depthplug.base.errors import DepthplugError

_BLOCK = 2**20


def check_archive(path: str) -> None:
    """Refuse a damaged checkpoint. One from before PyTorch 1.6 is no archive, and has none."""
    if os.path.isfile(path):
        status = os.stat(path)
        _check(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=256)
def _check(path: str, _version: object) -> None:
    # What else is wrong with the archive is for PyTorch to find, as it accepts more than Python.
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.CRC:  # PyTorch was told to write none.
                continue
            with archive.open(member) as file:
                try:
                    while file.read(_BLOCK):
                        pass
                except zipfile.BadZipFile as error:
                    raise DepthplugError(
                        f"{path}: cannot read the checkpoint: it is damaged, as "
                        f"{member.filename} fails its checksum"
                    ) from error
