import pytest
import sentencex
from hypothesis import given
from hypothesis import strategies as st

from depthplug.text.lines import read_lines
from depthplug.text.sentences import join_sentences, split_sentences
from tests.helpers import CASES, lines_of


@pytest.mark.parametrize(
    ("lang", "text"),
    [
        ("de", "Am 3. Mai kam Dr. Meier, z. B. mit 2.5 kg. |Er ging!"),
        ("deu_Latn", "„Der Hund ist hier. |Die Katze ist dort.“"),
        ("en_US", "Ms. Li opened notes.txt at 5 p.m. in the U.S. today. |Why?"),
        ("zh_CN", "他来了。|你好吗？|我很好！"),  # noqa: RUF001
        ("jpn", "犬が走る。|猫が寝る。"),
        ("hi", "वह आया। |वह गया।"),
        ("ar", "هل جاء؟ |نعم جاء."),
        ("de", "Abs. 2 gilt ggf. 3 Tage im Gebirge. |6 Leute kamen."),
        ("src", "1. The heading. |The text."),
    ],
)
def test_where_sentences_end(lang, text):
    assert split_sentences(text.replace("|", ""), lang) == text.split("|")


@given(st.text('aA1.?。" (\u00a0犬'), st.sampled_from(["de", "zh", "th", "und"]))
def test_nothing_is_lost(line, lang):
    assert "".join(split_sentences(line, lang)) == line


def test_real_captions_are_found_again(real_data):
    lines = [one for one in read_lines(real_data / "multi30k/val.de.gz") if one.endswith(".")]
    found = {one.strip() for one in split_sentences(" ".join(lines), "de")}
    assert sum(one in found for one in lines) > 0.99 * len(lines)


def test_chinese_and_japanese_are_joined_without_spaces():
    assert join_sentences(["他来了。", "", "你好。"]) == "他来了。你好。"
    assert join_sentences(["He came.", "", "안녕.", "Hi."]) == "He came. 안녕. Hi."


@pytest.mark.parametrize(("name", "counts"), [("ordinals.de", [1, 2]), ("units.en", [1, 1, 1])])
def test_numbers_and_units(name, counts):
    assert [len(split_sentences(one, name[-2:])) for one in lines_of(CASES / name)] == counts


def test_the_library_gets_a_long_line_in_stretches(monkeypatch):
    """Its time grows with the square of what it gets."""
    lengths, segment = [], sentencex.segment
    monkeypatch.setattr(sentencex, "segment", lambda *x: lengths.append(len(x[1])) or segment(*x))
    assert split_sentences("他今天来了。" * 22_000, "zh") == ["他今天来了。"] * 22_000
    assert max(lengths) <= 2000
