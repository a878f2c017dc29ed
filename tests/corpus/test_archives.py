import hashlib
import io
import random
import tarfile

import pytest

from depthplug import DepthplugError
from depthplug.corpus.downloads.archives import Archive, Origins, obtain, read_checksums
from depthplug.corpus.downloads.download import UnreachableError
from tests.corpus.archives import pack, serving

TEXT = random.Random(0).randbytes(300_000)
PACKED = pack({"./data/text": TEXT, "other": b"x"})


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served").mkdir()
    (tmp_path / "served/a.tgz").write_bytes(PACKED)
    with serving(tmp_path / "served") as running:
        yield running


def get(server, out, checksum=None, **origins):
    archive = Archive(f"{server.url}/a.tgz", checksum)
    return obtain({archive: ["data/text"]}, Origins(**origins), out)[archive, "data/text"]


def files(folder):
    return sorted(str(one.relative_to(folder)) for one in folder.rglob("*") if one.is_file())


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(server, tmp_path, ranges):
    out, server.ranges, server.breaks_at = tmp_path / "out", ranges, 200_000
    with pytest.raises(UnreachableError, match="cannot be downloaded"):
        get(server, out)
    assert files(out) == ["downloads/a.tgz.part"]
    server.breaks_at, arrived = None, (out / "downloads/a.tgz.part").stat().st_size
    assert get(server, out, hashlib.md5(PACKED).hexdigest()).read_bytes() == TEXT
    assert server.requests[-1] == ("a.tgz", f"bytes={arrived}-")
    assert files(out) == ["downloads/a.tgz", "orig/a.tgz/text"]
    server.requests.clear()
    assert get(server, out).read_bytes() == TEXT
    assert not server.requests


def test_a_whole_download_that_was_not_yet_checked(server, tmp_path):
    (tmp_path / "downloads").mkdir()
    (tmp_path / "downloads/a.tgz.part").write_bytes(PACKED)
    assert get(server, tmp_path).read_bytes() == TEXT


@pytest.mark.parametrize(
    ("content", "checksum", "message"),
    [
        (b"\n<!DOCTYPE html><p>Moved", None, "is a web page"),
        (PACKED[:100_000], None, "is cut off"),
        (PACKED[:-4], None, "is cut off"),
        (PACKED[:9000] + b"flip" + PACKED[9004:], None, "damaged"),
        (pack({"data/text": TEXT}, compress=False)[:9000], None, "is cut off"),
        (b"plain text" * 99, None, "no tar archive"),
        (PACKED, "0" * 64, "does not have the sha256"),
        (PACKED, "0" * 32, "does not have the md5"),
    ],
    ids=["page", "half", "no end", "flipped", "half a tar", "text", "sha256", "md5"],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(server, tmp_path, content, checksum, message):
    (path := server.folder / "a.tgz").write_bytes(content)
    for given in None, path, path.parent:
        with pytest.raises(DepthplugError, match=message):
            get(server, tmp_path / "out", checksum, given=given)
        assert not files(tmp_path / "out")
    assert path.read_bytes() == content


def test_nothing_is_unpacked_outside_the_folder(server, tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in "../../escaped", str(tmp_path / "escaped"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
        link = tarfile.TarInfo("data/text")
        link.type, link.linkname = tarfile.SYMTYPE, str(server.folder / "a.tgz")
        archive.addfile(link)
    (server.folder / "a.tgz").write_bytes(packed.getvalue())
    with pytest.raises(DepthplugError, match="does not hold data/text"):
        get(server, tmp_path / "out")
    assert files(tmp_path) == ["out/downloads/a.tgz.part", "served/a.tgz"]


def test_what_is_on_disk_is_not_downloaded(server, tmp_path, monkeypatch):
    (renamed := tmp_path / "mine.tar.gz").write_bytes(PACKED)
    assert get(server, tmp_path / "1", given=renamed).read_bytes() == TEXT
    (tmp_path / "text").write_bytes(TEXT)
    assert get(server, tmp_path / "2", given=tmp_path) == tmp_path / "text"
    monkeypatch.setenv("DEPTHPLUG_DATA", str(server.folder))
    sums = {"a.tgz": hashlib.sha256(PACKED).hexdigest()}
    assert get(server, tmp_path / "3", "0" * 32, checksums=sums).read_bytes() == TEXT
    with pytest.raises(DepthplugError, match="no such archive or folder"):
        get(server, tmp_path / "4", given=tmp_path / "missing")
    assert not server.requests


def test_checksum_files(tmp_path):
    (path := tmp_path / "sums").write_text(f"{'A' * 32} *x/a b.tgz\n\n{'b' * 64}  c.tar\n")
    assert read_checksums(path) == {"a b.tgz": "a" * 32, "c.tar": "b" * 64}
    path.write_text("abc  c.tar\n")
    with pytest.raises(DepthplugError, match="line 1: not a line of sha256sum"):
        read_checksums(path)
    path.write_text("")
    with pytest.raises(DepthplugError, match="holds no checksum"):
        read_checksums(path)
