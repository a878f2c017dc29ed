"""Downloads, from a server of the test's own on the loopback address."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from depthplug import DepthplugError
from depthplug.corpus.downloads.download import UnreachableError, fetch
from tests.helpers import free_port

SHA256 = hashlib.sha256(b"corpus").hexdigest()


@pytest.fixture(autouse=True)
def no_other_hosts(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DEPTHPLUG_MULTI30K_URL", f"http://127.0.0.1:{free_port()}")


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    (tmp_path / "good").write_bytes(b"corpus")
    (tmp_path / "page").write_bytes(b"<html>moved</html>")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_is_checked_and_made_once(url, tmp_path):
    out = tmp_path / "out/file"
    with pytest.raises(DepthplugError, match="does not have the SHA-256"):
        fetch("file", f"{url}/page", SHA256, out)
    with pytest.raises(UnreachableError, match=r"not in DEPTHPLUG_DATA.*cannot be downloaded"):
        fetch("file", f"{url}/missing", SHA256, out)
    assert not any(out.parent.iterdir())
    fetch("file", f"{url}/good", SHA256, out)
    fetch("file", f"{url}/missing", SHA256, out)
    assert out.read_bytes() == b"corpus"


def test_local_data_comes_first_with_a_warning_if_it_differs(url, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DEPTHPLUG_DATA", str(tmp_path))
    fetch("page", f"{url}/good", SHA256, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"<html>moved</html>"
    assert "differs from the published file" in caplog.text


def test_multi30k_has_the_published_checksums(real_data, cli, tmp_path, caplog):
    cli("fetch multi30k --langs cs,de,en,fr --out", tmp_path)
    assert len(list(tmp_path.iterdir())) == 12
    assert "differs" not in caplog.text


def test_iwslt15_is_checked_by_its_lines(url, cli, cli_error, tmp_path, monkeypatch):
    monkeypatch.delenv("DEPTHPLUG_DATA", raising=False)
    for name, lines in ("train", 133_317), ("tst2012", 1553), ("tst2013", 1268):
        for lang in "en", "vi":
            (tmp_path / f"{name}.{lang}").write_text(f"{name}\n" * lines)
    (last := tmp_path / "tst2013.vi").rename(tmp_path / "whole")
    last.write_text("<html>\n")
    command = "fetch iwslt15 --mirror", url, "--out", tmp_path / "out"
    assert "has 1 lines, and not 1268" in cli_error(*command)
    (tmp_path / "whole").replace(last)
    cli(*command)
    assert len(list((tmp_path / "out").iterdir())) == 6
    assert (tmp_path / "out/test.vi").read_text() == last.read_text()
