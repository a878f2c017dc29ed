"""Corpus files, from the folder `DEPTHPLUG_DATA` or by a checksummed download."""

import filecmp
import hashlib
import logging
import os
import shutil
from pathlib import Path

import requests

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_file
from depthplug.base.progress import progress

logger = logging.getLogger(__name__)

_TIMEOUTS = 5, 60  # seconds to connect, and between bytes
_BLOCK = 2**16


class UnreachableError(DepthplugError):
    """The file is not on this machine, and its server cannot be reached."""

    exit_status = 3


def checksum_of(path: Path, kind: str = "sha256") -> str:
    digest = hashlib.new(kind, usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def fetch(name: str, url: str, sha256: str, destination: Path) -> None:
    """Put a file at `destination`, unless it is there already.

    Args:
        name: its path below `DEPTHPLUG_DATA`, which is searched first.
    """
    if destination.is_file() and checksum_of(destination) == sha256:
        return
    data = os.environ.get("DEPTHPLUG_DATA")
    local = Path(data, name) if data and Path(data, name).is_file() else None
    if destination.is_file() and not (local and filecmp.cmp(local, destination, shallow=False)):
        raise DepthplugError(f"{destination} is not {name}: remove it, or choose another --out")
    if local is not None:
        if checksum_of(local) != sha256:
            logger.warning("%s differs from the published file, so scores may too", local)
        with whole_file(destination) as scratch:
            shutil.copyfile(local, scratch)
        return
    try:
        download(url, part := destination.with_name(f"{destination.name}.part"))
    except UnreachableError as error:
        place = f"DEPTHPLUG_DATA ({data or 'not set'})"
        raise UnreachableError(f"{name} is not in {place}, and {error}") from error
    if checksum_of(part) != sha256:
        part.unlink()
        raise DepthplugError(f"{url} does not have the SHA-256 {sha256}: discarded")
    part.replace(destination)


def download(url: str, part: Path) -> None:
    """Complete the file `part`, which the caller must then check.

    A broken connection is tried again for as long as that brings more bytes.
    """
    part.parent.mkdir(parents=True, exist_ok=True)
    while True:
        before = _size(part)
        try:
            if _download_rest(url, part):
                return
            reason = "the connection broke"
        except requests.HTTPError as error:
            reason = str(error).partition(" for url")[0]
        except requests.RequestException as error:
            reason = type(error).__name__
        if _size(part) <= before:
            raise UnreachableError(
                f"{url} cannot be downloaded ({reason}): try again, or name a folder that holds it"
            )


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _download_rest(url: str, part: Path) -> bool:
    """Whether all that the server announced has arrived."""
    start = _size(part)
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={start}-"} if start else {})}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUTS) as response:
        if start and response.status_code == requests.codes.range_not_satisfiable:
            return True
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            start = 0
        # Some servers call a .tgz a gzip-encoded tar, but its checksum is of the packed bytes.
        response.raw.headers.pop("Content-Encoding", None)
        length = response.headers.get("Content-Length", "")
        total = start + int(length) if length.isdigit() else None
        with (
            part.open("ab" if start else "wb") as file,
            progress(None, part.stem, "B", initial=start, total=total, unit_scale=True) as shown,
        ):
            for block in response.iter_content(_BLOCK):
                shown.update(file.write(block))
    return total in (None, _size(part))
