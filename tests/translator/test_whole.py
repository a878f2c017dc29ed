"""Nothing vanishes from a line, whatever the model makes of it."""

import gzip
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import depthplug
from depthplug import DepthplugError
from depthplug.search.hypotheses import Hypothesis
from depthplug.translator.call import Call
from tests.helpers import CASES, arguments, environment, lines_of, write_lines

SPANS = (
    *("{name}", "%1$s", "https://example.org/~a?b=1", "`a b`", "Łódź", "🎉", "出口", "½", "¥50"),
    *(r"C:\Users\Public", "<img src='a.png'/>", "\ue000", "<br/>", "\t", "\n"),
)
WORDS = "Der Hund sieht die Katze. Heute findet der Mann das Kind, weil sie ruft.".split()  # noqa: SIM905
LINES = st.recursive(
    st.sampled_from(WORDS) | st.sampled_from(SPANS),
    lambda inner: st.builds(
        lambda parts, gap, tag: (f"<{tag}>{{}}</{tag}>" if tag else "{}").format(gap.join(parts)),
        st.lists(inner, max_size=5),
        st.sampled_from([" ", " ", " , "]),
        st.sampled_from(["", "b", "i", "xref", "p"]),
    ),
    max_leaves=14,
)


@pytest.fixture(scope="module", params=["trained", "random"])
def any_model(request, translator, published):
    if request.param == "trained":
        return translator
    return depthplug.load(published("t5"), source_lang="de", target_lang="en")


def parents(line):
    root = ElementTree.fromstring(f"<line>{line}</line>")
    return sorted((one.tag, child.tag) for one in root.iter() for child in one)


@settings(max_examples=80)
@given(line=LINES.map(lambda line: line.rstrip("\n")).filter(str.strip))
def test_each_span_is_there_once_and_tags_stay_well_formed(any_model, line):
    (found,) = any_model.translate([line], max_len_b=14, beam=2, nbest=2, warn=False)
    for output, _ in found:
        assert [output.count(one) for one in SPANS] == [line.count(one) for one in SPANS]
        assert "<" not in line or parents(output) == parents(line)


def test_ordinary_sentences_get_the_models_own_output(translator, sources):
    found, bare = (list(translator.stream(sources, max_len_b=40, bare=x)) for x in (False, True))
    same = [a.text == b.text for a, b in zip(found, bare, strict=True) if not a.repairs]
    assert same
    assert all(same)


def test_a_line_does_not_depend_on_its_neighbours(any_model):
    lines = ["Der <b>Hund</b> sieht {name}.", "DIE KATZE RUFT.", "Das Kind 🎉 findet 123456."]
    options = {"max_len_b": 9, "warn": False}
    alone = [any_model.translate([one], **options)[0] for one in lines]
    assert any_model.translate(lines, **options) == alone


def test_lines_without_words_are_copied(cli, checkpoint):
    path = CASES / "no-words.de"
    assert cli("translate", checkpoint, "--input", path) == path.read_text("utf-8")


def test_capitals_get_the_translation_of_the_usual_spelling(translator):
    usual = "Der Hund sieht die Katze."
    upper, expected = translator.translate([usual.upper(), usual])
    assert upper == expected.upper()


def test_a_glossary_holds_for_a_model_that_copies_nothing(cli, checkpoint, tmp_path):
    terms = write_lines(tmp_path / "terms.tsv", ["Katze\tFelis catus", "Hund"])
    text = write_lines(tmp_path / "text", ["Der Hund sieht die Katze.", "Katze"])
    found = cli("translate", checkpoint, "--input", text, "--glossary", terms).splitlines()
    assert [found[0].count(one) for one in ("Hund", "Felis catus")] == [1, 1]
    assert found[1] == "Felis catus"
    with pytest.raises(DepthplugError, match="--glossary has no effect with --bare"):
        depthplug.load(checkpoint).translate(["Hund"], glossary=terms, bare=True)


@pytest.fixture
def scripted(translator, monkeypatch):
    """A model that writes what a function makes of its source."""

    def use(function):
        def search(self, batch):
            codec = self.codec
            sources = (codec.decode([codec.spell(one.tokens)]) for one in batch)
            outputs = [codec.encode_target(function(one)) for one in sources]
            return [[Hypothesis(one, [0.0] * len(one), 0.0, [1] * len(one))] for one in outputs]

        monkeypatch.setattr(Call, "_search", search)
        return translator

    return use


def test_an_output_that_ends_early_is_made_again_in_pieces(scripted):
    line = "Der Hund sieht die Katze, weil der kleine Mann heute das Kind im Garten findet."
    (found,) = scripted(lambda source: source.partition(", ")[0]).stream([line])
    assert found.text == line
    assert found.repairs == (("too short", line),)


def test_pieces_that_are_no_better_are_dropped(scripted):
    line = "Der Hund sieht die Katze, weil der Mann das Kind findet, obwohl die Frau ruft."
    (found,) = scripted(lambda source: source[: len(source) // 2]).stream([line])
    assert (found.text, found.repairs) == (line[: len(line) // 2].strip(), ())


def test_a_compressed_output(cli, checkpoint, corpus, tmp_path):
    command = "translate", checkpoint, "--max-len-b 5 --input", corpus / "test.de"
    cli(*command, "--output", tmp_path / "out.gz")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode() == cli(*command)


def test_a_line_is_answered_while_its_pipe_stays_open(checkpoint, translator, sources):
    command = arguments(Path(sys.executable), "-m depthplug translate", checkpoint)
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(["timeout", "120", *command], env=environment(), **pipes) as child:
        for line, expected in zip(sources[:2], translator.translate(sources[:2]), strict=True):
            child.stdin.write(f"{line}\n".encode())
            child.stdin.flush()
            assert child.stdout.readline().decode() == f"{expected}\n"
    assert child.returncode == 0


def test_a_pickled_translator_is_the_same_or_is_refused(checkpoint, published, sources, tmp_path):
    own = depthplug.load(path := shutil.copy(checkpoint, tmp_path), precision="int8")
    for one in own, depthplug.load(published("t5")).for_pair(None, "fr"):
        again = pickle.loads(pickle.dumps(one))
        assert again.translate(sources[:3], max_len_b=5) == one.translate(sources[:3], max_len_b=5)
        assert (again.pair, again.model.precision) == (one.pair, one.model.precision)
    Path(path).write_bytes(b"another")
    with pytest.raises(DepthplugError, match="has changed since"):
        pickle.loads(pickle.dumps(own))


def test_a_beam_past_the_limit_is_refused(cli_error, checkpoint):
    assert "--beam 10000: must be at most 256" in cli_error("translate --beam 10000", checkpoint)


def test_prepare_names_the_characters_that_a_model_lacks(cli, published, corpus, tmp_path, caplog):
    write_lines(tmp_path / "text.de", ["Der Hund sieht Łukasz.", "Der Ł Hund."])
    write_lines(tmp_path / "text.en", lines_of(corpus / "train.en")[:2])
    splits = "--train", tmp_path / "text", "--valid", corpus / "valid"
    cli("prepare -s de -t en --like", published("t5"), *splits, "--out", tmp_path / "bin")
    assert "train.de: the model lacks these, in so many lines: 'Ł' (2)" in caplog.text
