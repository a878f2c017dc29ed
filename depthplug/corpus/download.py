"""Corpus files, from the folder `DEPTHPLUG_DATA` or by a checksummed download."""

import logging
import os
import shutil
from pathlib import Path

import pooch
import requests

from depthplug.errors import DepthplugError
from depthplug.outputs import whole_file

logger = logging.getLogger(__name__)

_TIMEOUTS = 5, 60  # seconds to connect, and between bytes


class UnreachableError(DepthplugError):
    """The file is not on this machine, and its server cannot be reached."""

    exit_status = 3


def fetch(name: str, url: str, sha256: str, destination: Path) -> None:
    """Put a file at `destination`, unless it is there already.

    Args:
        name: its path below `DEPTHPLUG_DATA`, which is searched first.
    """
    if destination.is_file() and pooch.file_hash(str(destination)) == sha256:
        return
    data = os.environ.get("DEPTHPLUG_DATA")
    if data and (local := Path(data, name)).is_file():
        if pooch.file_hash(str(local)) != sha256:
            logger.warning("%s differs from the published file, so scores may too", local)
        with whole_file(destination) as scratch:
            shutil.copyfile(local, scratch)
        return
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUTS)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        pooch.retrieve(url, sha256, destination.name, destination.parent, downloader=downloader)
    except requests.RequestException as error:
        place = f"DEPTHPLUG_DATA ({data or 'not set'})"
        raise UnreachableError(
            f"{name} is not in {place}, and {url} cannot be reached ({type(error).__name__})"
        ) from error
    except ValueError as error:
        raise DepthplugError(f"{url} does not have the SHA-256 {sha256}: discarded") from error
