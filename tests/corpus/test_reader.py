import gzip

import pytest

from depthplug import DepthplugError
from depthplug.corpus.readers.prefixes import locate
from depthplug.corpus.readers.reader import Reader
from tests.helpers import CASES, lines_of

PAIRS = [("Größe", 'a "size"'), ('"Ja", sagt er', "yes")]
TMX = """<?xml version="1.0" encoding="{}"?>
<tmx version="1.4"><header srclang="en"/><body>
<tu><tuv xml:lang="EN-us">
<seg>a <bpt i="1">&lt;b></bpt>"<hi>size</hi>"<ept i="1">&lt;/b></ept></seg></tuv>
    <tuv xml:lang="fr"><seg>taille</seg></tuv><tuv xml:lang="de-DE"><seg>Größe</seg></tuv></tu>
<tu><tuv lang="de"><seg>"Ja",
sagt er</seg></tuv><tuv lang="en"><seg>yes</seg></tuv></tu>
</body></tmx>"""


def read(folder, name, content, strict=False, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    reader = Reader(("de", "en"), **options)
    return list(reader.pairs(locate(str(folder / "text"), reader.langs), strict=strict))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("text.tsv", 'Größe\ta "size"\n"Ja", sagt er\tyes\n'),
        ("text.tsv", 'Source\tTarget\r\nGröße\ta "size"\r\n"Ja", sagt er\tyes'),
        ("text.tsv", 'id\ten\tde\n1\ta "size"\tGröße\n2\tyes\t"Ja", sagt er\n'),
        ("text.tsv", 'Größe\t"a ""size"""\t\n"""Ja"", sagt er"\tyes\t\n'),
        ("text.tsv", 'My corpus\t\n\nde\ten\nGröße\ta "size"\n"Ja", sagt er\tyes\n'),
        ("text.tsv", '"Größe"\t"a ""size"""\n"""Ja"", sagt er"\t"yes"\n'),
        ("text.tsv", 'Größe\t"a\n""size"""\n"""Ja"",\nsagt\ner"\tyes\n'),
        ("text.tmx", TMX.format("UTF-8")),
        ("text.tmx", TMX.format("UTF-16").encode("utf-16")),
        ("text.tmx.gz", gzip.compress(TMX.format("ISO-8859-1").encode("latin-1"))),
    ],
    ids=range(10),
)
def test_formats(tmp_path, name, content):
    assert read(tmp_path, name, content) == PAIRS


def test_quotes_that_belong_to_the_text_stay(tmp_path):
    pairs = [('"Halt!"', '"Stop!'), ('sagte er"', "he said"), ("ja", '"yes')]
    assert read(tmp_path, "text.tsv", "".join(f"{a}\t{b}\n" for a, b in pairs)) == pairs


def test_more_columns_need_a_header_or_the_flag(tmp_path):
    with pytest.raises(DepthplugError, match=r"line 1: found 3 .*--columns"):
        read(tmp_path, "text.tsv", "7\tja\tyes\n")
    assert read(tmp_path, "text.tsv", "7\tja\tyes\n", columns=(2, 3)) == [("ja", "yes")]


def test_a_row_with_a_stray_tab_is_never_misaligned(tmp_path):
    content = "ja\tyes\nzwei\tTeile\ttwo parts\nallein\n"
    assert read(tmp_path, "text.tsv", content) == [("ja", "yes"), None, None]
    with pytest.raises(DepthplugError, match="line 2: found 3"):
        read(tmp_path, "text.tsv", content, strict=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("text.de", "ja\n", r"text\.en: no such file"),
        ("other.de", "ja\n", "found neither"),
        ("text.tmx", TMX.format("UTF-8")[:-20], "not valid TMX"),
        ("text.tmx", TMX.format("UTF-8").replace('"de', '"cs'), "no segment in 'de' .*cs, cs-DE"),
    ],
    ids=range(4),
)
def test_mistakes(tmp_path, name, content, message):
    with pytest.raises(DepthplugError, match=message):
        read(tmp_path, name, content)


def test_sides_with_identifiers_are_paired_by_them(tmp_path):
    def sgm(name, *segments):
        text = "".join(f'<doc docid="{x[0]}"><seg id="{x[1]}">{x}</seg></doc>\n' for x in segments)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    source, reader = sgm("a.sgm", "a1", "a2", "b1"), Reader(("de", "en"))
    shuffled, short = sgm("b.sgm", "b1", "a2", "a1"), sgm("c.sgm", "a1", "b1", "b2")
    assert list(reader.pairs([source, shuffled])) == [(one, one) for one in ("a1", "a2", "b1")]
    assert ("a2", "") in reader.pairs([source, short], strict=False)
    with pytest.raises(DepthplugError, match="lacks segment 2 of document"):
        list(reader.pairs([source, short]))


def test_real_tmx_and_tsv(real_data):
    pairs = list(Reader(("en", "es")).pairs([real_data / "formats/en-es.tmx.gz"], strict=True))
    assert len(pairs) == 6690
    assert [pair for pair in pairs if not all(pair)] == [("", "")]
    talks = real_data / "ted/all_talks_dev.tsv"
    pairs = list(Reader(("de", "en")).pairs([talks], strict=True))
    assert len(pairs) == talks.read_bytes().count(b"\n") - 1
    assert not any("__NULL__" in pair for pair in pairs)


def test_a_column_of_identifiers_is_never_the_text(tmp_path):
    reader = Reader(("en", "de"))
    assert list(reader.sources(CASES / "ids.tsv")) == ["The house is small.", "The dog runs."]
    with pytest.raises(DepthplugError, match="column 1 holds identifiers such as 'a2'"):
        read(tmp_path, "text.tsv", "a1\tEin Haus\na2\tEin Hund\na3\tJa\n")


def test_a_row_that_follows_a_pair_is_no_header():
    reader, rows = Reader(("en", "de")), [tuple(x.split("\t")) for x in lines_of(CASES / "ui.tsv")]
    assert list(reader.pairs([CASES / "ui.tsv"])) == rows
    assert list(reader.sources(CASES / "ui.tsv")) == [one for one, _ in rows]


def test_an_encodings_label_is_read_as_in_a_browser():
    *_, last = Reader(("en", "ja")).pairs([CASES / "sjis-windows.tmx"])
    assert last == ("Step one.", "手順①。")


@pytest.mark.parametrize("mark", ";,")
def test_a_tsv_file_that_was_saved_as_csv_is_refused(tmp_path, mark):
    (path := tmp_path / "in.tsv").write_text(f"de{mark}en\nEin Hund.{mark}A dog.\n")
    with pytest.raises(DepthplugError, match="line 1: its columns are not tab-separated"):
        list(Reader(("de", "en")).sources(path))
