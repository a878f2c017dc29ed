import pytest

from depthplug import DepthplugError
from depthplug.corpus.readers.prefixes import locate
from depthplug.corpus.readers.reader import Reader


def pairs(prefix, *langs):
    return list(Reader(langs).pairs(locate(str(prefix), langs)))


def read_side(path):
    return Reader(("de", "en")).sources(path)


@pytest.mark.parametrize(
    ("prefix", "langs", "count"),
    [
        ("wmt/newstest2014-deen", ("en", "de"), 3003),
        ("wmt/sample-src-ref", ("en", "ha"), 1000),
        ("iwslt14/xml/IWSLT14.TED.dev2010.de-en", ("de", "en"), 887),
        ("iwslt14/train-tags/2016/train.tags.en-de", ("en", "de"), 194),
        ("iwslt14/train-tags/2017/train.tags.de-en", ("de", "en"), 11),
    ],
)
def test_real_files(real_data, prefix, langs, count):
    found = pairs(real_data / prefix, *langs)
    assert len(found) == count
    assert all(side and "</" not in side and side == side.strip() for one in found for side in one)


def test_segments_need_no_line_each(tmp_path):
    (path := tmp_path / "a.sgm").write_text(
        '<p><seg id="1">R&D < 3</seg><SEG id=2></SEG>\n<seg id="3">two\nlines </seg></p>'
    )
    assert list(read_side(path)) == ["R&D < 3", "", "two lines"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("plain", "has no <seg>"),
        ("<seg>cut", "ends inside"),
        ("<seg>a\n<seg>b</seg>", "not closed"),
    ],
)
def test_broken_segments(tmp_path, text, message):
    (path := tmp_path / "a.sgm").write_text(text)
    with pytest.raises(DepthplugError, match=message):
        list(read_side(path))


def test_wmt_xml_pairs_by_id_and_takes_the_first_reference(tmp_path):
    (tmp_path / "a.xml").write_text(
        '<dataset><doc><src lang="en"><p><seg id="1">A &amp; B</seg><seg id="2">C</seg></p></src>'
        '<ref lang="de"><seg id="2">c</seg><seg id="1">a</seg></ref><ref lang="de"/>'
        "</doc></dataset>"
    )
    assert pairs(tmp_path / "a.xml", "en", "de") == [("A & B", "a"), ("C", "c")]
    with pytest.raises(DepthplugError, match=r"'fr' \(languages: de, en\)"):
        pairs(tmp_path / "a", "en", "fr")
