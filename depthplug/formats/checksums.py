"""The checksums that `torch.save` writes, and `torch.load` does not look at."""

import os
import struct
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import IO

from depthplug.base.errors import DepthplugError

Crc32 = Callable[[bytes, int], int]

_BLOCK = 2**16
_POINTER = b"version https://git-lfs"
_LOCAL_HEADER = struct.Struct("<26x2H")  # It ends in the lengths of two fields that follow it.


def checksum(file: IO[bytes], size: int, crc32: Crc32) -> int:
    """Of the next `size` bytes."""
    total = 0
    while block := file.read(min(size, _BLOCK)):
        total, size = crc32(block, total), size - len(block)
    return total


def check_not_pointer(path: str | os.PathLike[str]) -> None:
    """Refuse what a clone has in place of a large file."""
    with open(path, "rb") as file:
        if file.read(len(_POINTER)) == _POINTER:
            name = os.path.basename(path)
            raise DepthplugError(f"{name} is only a Git LFS pointer: run `git lfs pull` beside it")


def check_archive(path: str, crc32: Crc32) -> None:
    """Refuse a damaged checkpoint. One from before PyTorch 1.6 is no archive, and has none."""
    if os.path.isfile(path):
        check_not_pointer(path)
        status = os.stat(path)
        _check(path, crc32, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=256)
def _check(path: str, crc32: Crc32, _version: object) -> None:
    # What else is wrong with the archive is for PyTorch to find, as it accepts more than Python.
    with suppress(zipfile.BadZipFile), open(path, "rb") as file, zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if not member.CRC or member.compress_type:  # PyTorch did not write these sums.
                continue
            file.seek(member.header_offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
            if checksum(file, member.file_size, crc32) != member.CRC:
                raise DepthplugError(
                    f"{path}: cannot read the checkpoint: it is damaged, as "
                    f"{member.filename} fails its checksum"
                )
