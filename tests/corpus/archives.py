"""Miniature archives with the layout of the real ones, and a server for them on loopback."""

import gzip
import hashlib
import io
import re
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

_TED = ["TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"]
LAYOUT = {
    "de-en.tgz": [
        *(f"de-en/train.tags.de-en.{lang}" for lang in ("de", "en")),
        *(f"de-en/IWSLT14.{name}.de-en.{lang}.xml" for name in _TED for lang in ("de", "en")),
    ],
    "training-parallel-europarl-v7.tgz": [
        f"training/europarl-v7.{end}" for end in ("de-en.de", "de-en.en", "fr-en.en", "fr-en.fr")
    ],
    "training-parallel-commoncrawl.tgz": [
        f"./commoncrawl.{end}" for end in ("de-en.de", "de-en.en", "fr-en.en", "fr-en.fr")
    ],
    "training-parallel-un.tgz": ["un/undoc.2000.fr-en.en", "un/undoc.2000.fr-en.fr"],
    "training-giga-fren.tar": ["giga-fren.release2.fixed.en.gz", "giga-fren.release2.fixed.fr.gz"],
    "training-parallel-nc-v9.tgz": [
        f"training/news-commentary-v9.fr-en.{lang}" for lang in ("en", "fr")
    ],
    **{
        f"training-parallel-nc-v{n}.tgz": [
            f"training-parallel-nc-v{n}/news-commentary-v{n}.de-en.{lang}" for lang in ("de", "en")
        ]
        for n in (11, 13)
    },
    "rapid2016.tgz": ["rapid2016.de-en.de", "rapid2016.de-en.en"],
    "dev.tgz": [
        f"dev/newstest{end}"
        for end in ("2013.de", "2013.en", "2017-ende-src.en.sgm", "2017-ende-ref.de.sgm")
    ],
    "test.tgz": ["test/newstest2018-ende-src.en.sgm", "test/newstest2018-ende-ref.de.sgm"],
    "test-full.tgz": [
        f"test-full/newstest2014-{end}.sgm"
        for end in ("fren-src.en", "fren-ref.fr", "deen-src.en", "deen-ref.de")
    ],
}
HELD_OUT, TRAINING = 2, 300  # lines in a member


def member(name, corpus, repeats=1):
    """Generated text in the member's format. German stands in for French."""
    lang = "en" if re.search(r"\.en(\.\w+)?$", name) else "de"
    held_out = "newstest" in name or name.endswith(".xml")
    lines = (corpus / f"{'test' if held_out else 'train'}.{lang}").read_text("utf-8").splitlines()
    lines = lines[:HELD_OUT] if held_out else lines[:TRAINING] * repeats
    if name.endswith((".sgm", ".xml")):
        lines = [
            "<doc>",
            *(f'<seg id="{n}"> {one} </seg>' for n, one in enumerate(lines)),
            "</doc>",
        ]
    elif "train.tags" in name:
        lines = ["<url>x</url>", "<talkid>1</talkid>", f"<title>{lines[0]}</title>", *lines[1:]]
    text = "".join(f"{one}\n" for one in lines).encode()
    return gzip.compress(text) if name.endswith(".gz") else text


def pack(members, compress=True):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz" if compress else "w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def write_archives(folder, corpus):
    """All archives, and their checksums as `SUMS`."""
    folder.mkdir(parents=True, exist_ok=True)
    sums = []
    for name, members in LAYOUT.items():
        packed = pack({one: member(one, corpus) for one in members}, name.endswith(".tgz"))
        (folder / name).write_bytes(packed)
        sums.append(f"{hashlib.sha256(packed).hexdigest()}  {name}\n")
    (folder / "SUMS").write_text("".join(sums))


def write_ted(folder, corpus):
    """TED's three tables. Each of 16 languages is German, and lacks the first two rows."""
    langs = [
        "az",
        "be",
        "cs",
        "gl",
        "pt",
        "ru",
        "sk",
        "tr",
        "bg",
        "bs",
        "el",
        "fr",
        "hi",
        "ko",
        "mk",
        "mr",
    ]
    folder.mkdir(exist_ok=True)
    for split, name, count in ("train", "train", 60), ("valid", "dev", 6), ("test", "test", 6):
        english, german = (
            (corpus / f"{split}.{one}").read_text("utf-8").splitlines()[:count]
            for one in ("en", "de")
        )
        german[:2] = "__NULL__", "Der _ _ NULL _ _"
        rows = [["talk", a, *[b] * len(langs)] for a, b in zip(english, german, strict=True)]
        text = "".join("\t".join(row) + "\n" for row in [["talk_name", "en", *langs], *rows])
        (folder / f"all_talks_{name}.tsv").write_text(text, "utf-8")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.server.folder / self.path.lstrip("/")
        wanted = self.headers.get("Range")
        server.requests.append((path.name, wanted))
        if not path.is_file():
            return self.send_error(404)
        content = path.read_bytes()
        start = int(wanted[6:-1]) if wanted and server.ranges else 0
        if start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("Content-Encoding", "gzip")  # as some servers say of a .tgz
        self.end_headers()
        self.wfile.write(content[start : server.breaks_at])

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    """`breaks_at` ends each answer at that byte of the file, and `ranges` allows resuming."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.requests, server.ranges, server.breaks_at = folder, [], True, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
