"""Any pairs come back from every format, however the file was saved."""

import csv
import gzip
import io
from xml.sax.saxutils import escape

from hypothesis import given
from hypothesis import strategies as st

from depthplug.corpus.readers.prefixes import locate
from depthplug.corpus.readers.reader import Reader
from depthplug.text.characters import one_line

WORDS = st.text("au\"'&<>,;\\ü猫😀\u0308", min_size=1, max_size=4)
SENTENCES = st.lists(WORDS, min_size=1, max_size=3).map(" ".join)


def as_lines(pairs):
    sides = zip(("de", "en"), zip(*pairs, strict=True), strict=True)
    return {lang: "".join(f"{line}\n" for line in lines) for lang, lines in sides}


def as_tsv(pairs):
    """As a spreadsheet writes it, with a header, in another order, and with one more column."""
    rows = [("id", "en", "de"), *((place, en, de) for place, (de, en) in enumerate(pairs))]
    csv.writer(text := io.StringIO(), "excel-tab", lineterminator="\n").writerows(rows)
    return {"tsv": text.getvalue()}


def as_tmx(pairs):
    unit = (
        '<tu><tuv xml:lang="DE"><seg>{}</seg></tuv>\n<tuv xml:lang="en-GB"><seg>{}</seg></tuv></tu>'
    )
    units = "\n".join(unit.format(*map(escape, pair)) for pair in pairs)
    return {"tmx": f"<tmx><body>\n{units}\n</body></tmx>\n"}


@given(
    pairs=st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=4),
    write=st.sampled_from([as_lines, as_tsv, as_tmx]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    packed=st.booleans(),
)
def test_pairs_come_back(tmp_path_factory, pairs, write, encoding, ending, packed):
    prefix = str(tmp_path_factory.mktemp("saved") / "corpus")
    for kind, text in write(pairs).items():
        with (gzip.open if packed else open)(f"{prefix}.{kind}{'.gz' * packed}", "wb") as file:
            file.write(text.replace("\n", ending).encode(encoding))
    reader = Reader(("de", "en"))
    found = list(reader.pairs(locate(prefix, reader.langs)))
    assert found == [tuple(map(one_line, pair)) for pair in pairs]
