"""A corpus's files from its tar archives: found or downloaded, checked, and unpacked."""

import gzip
import logging
import os
import re
import shutil
import tarfile
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_folder
from depthplug.corpus.downloads.download import checksum_of, download
from depthplug.text.lines import read_lines

logger = logging.getLogger(__name__)

_BLOCK = 2**20
_HASHES = {32: "md5", 64: "sha256"}  # by the number of digits


class DamagedError(DepthplugError):
    """The file is not the archive that it should be."""


@dataclass(frozen=True)
class Archive:
    """`checksum` is an MD5 or a SHA-256, where one is published."""

    url: str
    checksum: str | None = None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Origins:
    """Where to get archives.

    Attributes:
        given: a folder with archives or their files, or the one archive of a corpus.
        mirror: a URL below which all archives lie, in place of their own.
        checksums: by an archive's name. They overrule the published ones.
    """

    given: Path | None = None
    mirror: str | None = None
    checksums: Mapping[str, str] = field(default_factory=dict)

    @property
    def folders(self) -> list[Path]:
        named = self.given, os.environ.get("DEPTHPLUG_DATA")
        return [Path(one) for one in named if one and Path(one).is_dir()]


def read_checksums(path: Path) -> dict[str, str]:
    """The output of `sha256sum` or `md5sum`."""
    found = {}
    for number, line in enumerate(read_lines(path), 1):
        if match := re.fullmatch(r"\s*([0-9a-f]{32}|[0-9a-f]{64})\s+\*?(.+?)\s*", line, re.I):
            found[PurePosixPath(match[2]).name] = match[1].lower()
        elif line.strip() and not line.startswith("#"):
            raise DepthplugError(f"{path}, line {number}: not a line of sha256sum or md5sum")
    if not found:
        raise DepthplugError(f"{path} holds no checksum, so nothing would be checked")
    return found


def obtain(
    needed: Mapping[Archive, Collection[str]], origins: Origins, out: Path
) -> dict[tuple[Archive, str], Path]:
    """The path of each needed member. Archives are kept in `out/downloads`, files in `out/orig`."""
    given = origins.given
    if given is not None and not given.exists():
        raise DepthplugError(f"{given}: no such archive or folder")
    names = [archive.name for archive in needed]
    if given is not None and given.is_file() and len(names) > 1 and given.name not in names:
        raise DepthplugError(f"{given} is none of this corpus's archives: {', '.join(names)}")
    found = {}
    for archive, members in needed.items():
        folder = out / "orig" / archive.name
        loose = {member: _loose_file(member, origins.folders) for member in members}
        if not folder.is_dir() and not all(loose.values()):
            alone = given is not None and given.is_file() and len(names) == 1
            at_hand = [one / archive.name for one in origins.folders]
            if given is not None and (alone or given.name == archive.name):
                at_hand.insert(0, given)
            _get(archive, members, next(filter(Path.is_file, at_hand), None), origins, folder)
        for member, path in loose.items():
            unpacked = folder / PurePosixPath(member).name
            found[archive, member] = path if path and not folder.is_dir() else unpacked
    return found


def _loose_file(member: str, folders: list[Path]) -> Path | None:
    places = (one / name for one in folders for name in (member, PurePosixPath(member).name))
    return next(filter(Path.is_file, places), None)


def _get(
    archive: Archive, members: Collection[str], path: Path | None, origins: Origins, folder: Path
) -> None:
    checksum = origins.checksums.get(archive.name, archive.checksum)
    kept = folder.parents[1] / "downloads" / archive.name
    if path is not None or kept.is_file():
        _unpack(path or kept, path or kept, members, checksum, folder)
        return
    url = f"{origins.mirror.rstrip('/')}/{archive.name}" if origins.mirror else archive.url
    part = kept.with_name(f"{kept.name}.part")
    download(url, part)
    try:
        _unpack(part, url, members, checksum, folder)
    except DamagedError as error:
        part.unlink()
        raise DamagedError(f"{error}: discarded") from error
    part.rename(kept)


def _unpack(
    path: Path, origin: object, members: Collection[str], checksum: str | None, folder: Path
) -> None:
    """Only `members` are written, under names of ours, so an archive cannot write elsewhere."""
    logger.info("unpacking %s", origin)
    with path.open("rb") as file:
        start = file.read(512)
    if start.lstrip().startswith(b"<"):
        raise DamagedError(f"{origin} is a web page, not an archive")
    if checksum is not None and checksum_of(path, kind := _HASHES[len(checksum)]) != checksum:
        raise DamagedError(f"{origin} does not have the {kind} {checksum}")
    missing = set(members)
    opener = gzip.open if start.startswith(b"\x1f\x8b") else open
    with whole_folder(folder) as scratch, opener(path, "rb") as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r|", bufsize=_BLOCK) as archive:
                for entry in archive:
                    name = PurePosixPath(entry.name)
                    if entry.isfile() and str(name) in missing:
                        missing.remove(str(name))
                        content = archive.extractfile(entry)
                        assert content is not None
                        with (scratch / name.name).open("wb") as target:
                            shutil.copyfileobj(content, target, _BLOCK)
            while stream.read(_BLOCK):  # gzip checks its CRC at the very end.
                pass
        except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DamagedError(f"{origin} is cut off, damaged or no tar archive") from error
        if missing:
            raise DepthplugError(f"{origin} does not hold {min(missing)}")
