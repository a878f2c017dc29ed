"""What is copied, and where it goes, with a stand-in for the model that needs no weights."""

import numpy as np
import pytest

from depthplug.corpus.learning import learn_sentencepiece, piece_dictionary
from depthplug.text import omissions
from depthplug.text.capitals import Recaser, in_capitals
from depthplug.text.copying.alphabet import Alphabet
from depthplug.text.copying.layout import LineReader
from depthplug.text.copying.marked import Kind
from depthplug.text.copying.patterns import formal_spans
from depthplug.text.copying.placing import restored
from depthplug.text.copying.reading import Reading
from depthplug.text.lines import read_lines
from depthplug.text.pipeline import Pipeline
from depthplug.text.processor import TextProcessor
from depthplug.text.vocabulary import Vocabulary
from tests.helpers import CASES, lines_of


def side(dictionary, lang="en", **steps):
    texts = dict.fromkeys(("source_dictionary", "target_dictionary"), dictionary)
    known = Vocabulary(source_lang=lang, target_lang="xx", pipeline=Pipeline(**steps), **texts)
    return TextProcessor(known, lang, source=True), known.indexed()[0]


@pytest.fixture(scope="module")
def read():
    """Of a model that knows ASCII, but for a few signs."""
    known = (chr(one) for one in range(33, 127) if chr(one) not in "<^~")
    text, dictionary = side("".join(f"{one} 1\n" for one in known))
    return LineReader(text, Alphabet(text, dictionary), None, split=True)


def aligned(source):
    """Each word comes from the same word, whatever its case."""

    def align(output, source_units, output_units):
        words = [source[a:b].lower() for a, b in source_units]
        return np.array([[float(output[a:b].lower() == x) for x in words] for a, b in output_units])

    return align


def translated(read, line, model=str.upper):
    layout = read(line)
    readings = map(Reading.of, layout.sentences)
    return layout.filled(restored(one, model(one.text), aligned(one.text)) for one in readings)


@pytest.mark.parametrize(
    "span",
    [
        *("https://example.org/a_(b)?c=1&d=~e#f", "www.example.org/a", "a.b+c@example.co.uk"),
        *(r"C:\Program Files\App\new.txt", r"\\server\share", "/usr/local/bin", "~/notes.txt"),
        *("{name}", "{0}", "${user}", "{{ a.b }}", "{% if a %}", "%s", "%1$d", "%(name)s", "%.2f"),
        *("{n, plural, one {# dog} other {# dogs}}", "$HOME", "%PATH%", "`make clean`"),
        *("<code>a <b>b</b></code>", '<span translate="no">Apple</span>', "H<sub>2</sub>O"),
        *("&lt;item&gt;", "&copy;"),
    ],
)
def test_a_span_is_known_by_its_form(span):
    marked, _ = formal_spans(f"See {span}, or ({span}). Or {span}.", entities=True)
    assert [one[:2] for one in marked.spans] == [(span, Kind.WORD)] * 3


@pytest.mark.parametrize(
    "line",
    [
        "It rose by 50% in 2020, and 5%d fell to $5 or 3/4, and/or 1/2/2020.",
        "R&D at AT&T; a < b and c > d, 2 * 3 * 4 [sic] (see below).",
        "He said ``yes'' @ 5 # 3.",
    ],
)
def test_ordinary_text_has_none(line):
    assert formal_spans(line, entities=True)[0].text == line


@pytest.mark.parametrize(
    ("line", "seen"),
    [
        ("We drove from Łódź to Tromsø.", ["We drove from X1 to X2."]),
        ("It costs ¥500, is < 5 mg or 20 ± 2.", ["It costs X1, is X2 mg or X3."]),
        ("The X1 has 80 m² and x^2.", ["The X1 has 80 X2 and X3."]),
        ("We’re “here” — now…", ['We\'re "here" - now...']),  # noqa: RUF001
        ("🎉 We won 👍🏽 today 🇩🇪!", ["We won today!"]),
        ("Read it. https://example.org", ["Read it."]),
        ("  - [x] Buy milk.\tGo.\r\n\n> ## Late", ["Buy milk.", "Go.", "Late"]),
        ("<p>One <b>dog.</b> <i>Two</i> cats.</p><p>Go", ["One dog.", "Two cats.", "Go"]),
        ("<b>File</b><b>Save</b>", ["File Save"]),
        ('"Good evening. Go home."', ["Good evening.", "Go home."]),
        ("| Name | The car |", ["Name", "The car"]),
        ("Tom &amp; Jerry", ["Tom & Jerry"]),
        (r"One line\nand more", ["One line", "and more"]),
        ("12 *** {name} 👍", []),
    ],
)
def test_what_the_model_reads(read, line, seen):
    assert [Reading.of(one).text for one in read(line).sentences] == seen


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("  - buy {n} eggs\tnow  ", "  - BUY {n} EGGS\tNOW  "),
        ("we won 🎉 and left", "WE WON 🎉 AND LEFT"),
        ("the Foo™ works 🎉!", "THE FOO™ WORKS 🎉!"),
        ("a **big [old](x.md) dog**, yes", "A **BIG [OLD](x.md) DOG**, YES"),
        ("<i>One dog. Two</i> cats <b></b>go.", "<i>ONE DOG. TWO</i> CATS <b></b>GO."),
        ("a dog<sup>1</sup> runs", "A DOG<sup>1</sup> RUNS"),
        ("\x1b[1;32ma dog\x1b[0m", "\x1b[1;32mA DOG\x1b[0m"),
        ("see <a href='x'>{n} (new)</a>.", "SEE <a href='x'>{n} (NEW)</a>."),
    ],
)
def test_spans_keep_their_places_and_spaces(read, line, expected):
    assert translated(read, line) == expected


def test_spans_follow_their_words(read):
    def backwards(text):
        return " ".join(reversed(text.split()))

    line = "a <b>big <i>old</i></b> dog {n} <u>runs</u> far"
    assert translated(read, line, backwards) == "far <u>runs</u> {n} dog <b><i>old</i> big</b> a"


@pytest.mark.parametrize(
    ("output", "expected"),
    [("give to me", "give {n} to me"), ("give x1 to X1 me", "give {n} to me"), ("", "{n}")],
)
def test_a_stand_in_that_is_lost_or_repeated(read, output, expected):
    assert translated(read, "give {n} to me", lambda _: output) == expected


@pytest.mark.parametrize(
    ("source", "output", "lost"),
    [
        ("It cost $1,234,567.89.", "für $1,234.567,89", ["$1,234,567.89"]),
        ("It cost $1,234,567.89.", "für 1.234.567,89 $", []),
        ("In 2012, 4711 and 12 came", "2012 kamen 4771 und zwölf", ["4711"]),
        ("2,500,000 or 10,000 at 10:30", "2,5 Millionen oder zehntausend", []),
        ("In 1947", "\u0967\u096f\u096a\u096d में", []),
        ("Ask @bob of my_file.", "Frag @bob nach meine_Datei.", ["my_file"]),
    ],
)
def test_what_must_come_through(source, output, lost):
    assert [span.text for *_, span in omissions.lost_literals(source, output)] == lost


def test_a_dense_script_is_not_too_short():
    source = "The government announced a new plan for the economy on Monday."
    assert not omissions.is_far_too_short("政府周一宣布了一项新的经济计划。", source)
    assert omissions.is_far_too_short("Die Regierung kündigte an.", source)


def test_capitals_are_read_in_their_usual_case(real_data):
    captions = list(read_lines(real_data / "multi30k/train.de.gz"))[:5000]
    model = learn_sentencepiece(lambda: captions, 2000, 1.0)
    steps = {"lossless": True, "subwords": "sentencepiece", "subword_model": model}
    lines = lines_of(CASES / "capitals.de")
    recased = Recaser(*side(piece_dictionary(model), "de", **steps))
    assert list(map(recased, lines[::2])) == lines[1::2]
    assert in_capitals("bir", "tr") == "BİR"
