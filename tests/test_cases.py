"""The small inputs in `cases/`, each of which stands for a kind of real text."""

import json
import shutil
from pathlib import Path

import pytest
import sacrebleu

import depthplug
from depthplug import DepthplugError
from depthplug.corpus.learning import learn_sentencepiece
from depthplug.text.lines import read_lines
from depthplug.text.processor import TextProcessor
from depthplug.text.subwords import SentencePiece
from depthplug.text.vocabulary import Vocabulary
from tests.helpers import (
    CASES,
    OURS,
    binarised,
    fairseq_generate,
    fairseq_interactive,
    fairseq_train,
    generate_output,
    lines_of,
    logged,
    write_lines,
)

TASK = "--task depth_translation"
ONE_CELL = "--encoder-depth 3 --decoder-depth 3 --max-len-b 30"


@pytest.fixture
def prepare(cli, tmp_path):
    def call(prefix, *flags):
        splits = "--train", prefix, "--valid", prefix, "--test", prefix
        cli("prepare -s de -t en", *splits, *flags, "--out", tmp_path / "bin")
        return tmp_path / "bin"

    return call


def decoded(folder, split, lang):
    text = TextProcessor(Vocabulary.read(folder, "de", "en"), lang)
    return list(map(text.decode, binarised(folder, split, lang)))


def test_paragraphs(cli, checkpoint, data, translator):
    path = CASES / "paragraphs.de"
    first, second, third = lines_of(path)
    sentences = [
        one.replace(". ", ".\n").replace("! ", "!\n").split("\n") for one in (first, second)
    ]
    assert list(map(len, sentences)) == [3, 4]
    expected = [
        " ".join(translator.translate(one, split_sentences=False, max_len_b=40))
        for one in (*sentences, [third])
    ]
    command = "translate", checkpoint, "--max-len-b 40 --input", path
    assert cli(*command).splitlines() == expected
    assert cli(*command, "--no-split-sentences").splitlines()[0] != expected[0]
    whole = cli(*command, "--bare").splitlines()
    split = translator.translate(lines_of(path), bare=True, split_sentences=True, max_len_b=40)
    flags = TASK, "--post-process sentencepiece"
    for more, lines in ("", split), ("--no-split-sentences", whole):
        assert [
            one[1] for one in fairseq_interactive(data, checkpoint, path, *flags, more)
        ] == lines


def test_unseen_characters(real_data):
    captions = list(read_lines(real_data / "multi30k/val.de.gz"))
    model = SentencePiece(learn_sentencepiece(lambda: captions, 1000, 1.0))
    for line in lines_of(CASES / "unseen-characters.de"):
        assert set(model.split(line)) <= set(model.symbols())
        assert model.join(model.split(line)) == line


@pytest.mark.parametrize("is_new", [True, False])
def test_targets(prepare, data, tmp_path, is_new):
    for lang in "de", "en":
        shutil.copy(CASES / "targets.txt", tmp_path / f"text.{lang}")
    folder = prepare(tmp_path / "text", *(["--vocab-size 400"] if is_new else ["--like", data]))
    assert decoded(folder, "train", "en") == lines_of(CASES / "targets.txt")


def test_chinese_in_compare(cli):
    output, reference = CASES / "output.zh", CASES / "reference.zh"
    report = json.loads(cli("compare --json", output, reference, "--reference", reference))
    scores = [round(one[key]["score"], 1) for one in report["systems"] for key in ("bleu", "chrf")]
    assert scores == [80.3, 74.3, 100, 100]


@pytest.mark.parametrize("lang", ["zh_CN", "zho_Hans"])
def test_chinese_in_grid_and_eval_bleu(cli, data, tmp_path, caplog, monkeypatch, lang):
    """A model that learns the outputs by heart is scored against the references."""
    monkeypatch.chdir(tmp_path)
    for split, name in ("train", "output.zh"), ("valid", "reference.zh"):
        write_lines(Path(f"{split}.de"), ["Der Hund sieht", "die Katze", "im Garten ein Kind"])
        shutil.copy(CASES / name, f"{split}.{lang}")
    flags = "--train train --valid valid --vocab-size 330 --keep-overlap --max-ratio 9 --out bin"
    cli("prepare -s de -t", lang, flags)
    flags = f"{OURS} --encoder-layers 1 --decoder-layers 1 --eval-bleu --label-smoothing 0"
    flags += " --max-update 40 --lr 0.02 --validate-interval 99 --save-interval 99"
    with caplog.at_level("INFO"):
        model = fairseq_train(Path("bin"), tmp_path, flags)
    assert round(float(logged(caplog, "valid")[-1]["valid_bleu"]), 1) == 80.3
    cli("grid", model, f"--source valid.de --reference valid.{lang} --out grid")
    (cell,) = json.loads(Path("grid/grid.json").read_text())["cells"]
    assert (round(cell["bleu"], 1), round(cell["chrf"], 1)) == (80.3, 74.3)
    output = generate_output(Path("bin"), model, TASK, "--gen-subset valid --scoring sacrebleu")
    assert "BLEU = 80.3" in output


@pytest.mark.parametrize("version", [1, 2])
def test_rare_characters_in_references(prepare, tmp_path, version):
    shutil.unpack_archive(Path(__file__).with_name("formats") / f"v{version}.tar.xz", tmp_path)
    folder = prepare(CASES / "rare", "--max-ratio 99 --like", model := tmp_path / "nxm.pt")
    assert ("<unk>" in binarised(folder, "test", "en")[0]) == (version == 1)
    references = lines_of(CASES / "rare.en")
    outputs = depthplug.load(model).translate(lines_of(CASES / "rare.de"), max_len_b=40, bare=True)
    for name, metric in ("sacrebleu", sacrebleu.corpus_bleu), ("chrf", sacrebleu.corpus_chrf):
        output = generate_output(
            folder, model, TASK, "--post-process sentencepiece --scoring", name
        )
        assert output.endswith(f": {metric(outputs, [references])}\n")
        assert all(f"T-{place}\t{line}\n" in output for place, line in enumerate(references))


def test_quotes_give_the_same_tokens_at_every_stage(prepare, tmp_path):
    folder = prepare(CASES / "quote", "--vocab-size 330 --tokenizer moses")
    codec = depthplug.load(fairseq_train(folder, tmp_path, OURS, "--disable-validation")).codec
    for lang, text in ("de", codec.source_text), ("en", codec.target_text):
        lines = lines_of(CASES / f"quote.{lang}")
        assert list(map(text.encode, lines)) == binarised(folder, "train", lang)
    assert decoded(folder, "train", "en") == lines


@pytest.mark.parametrize("flag", ["", "--tokenized"])
def test_tokenised_text(prepare, cli, tmp_path, flag):
    folder = prepare(CASES / "tokenised", "--vocab-size 330 --tokenizer moses", flag)
    for lang in "de", "en":
        found = map(SentencePiece(b"").join, binarised(folder, "train", lang))
        assert list(found) == lines_of(CASES / f"tokenised.{lang}")
    model = fairseq_train(folder, tmp_path, OURS, "--disable-validation")
    files = "--source", CASES / "tokenised.de", "--reference", CASES / "tokenised.en"
    table = cli("grid", model, *files, ONE_CELL, flag, "--out", tmp_path / "grid")
    assert "tok:none" in table
    assert "This is tokenised BLEU" in table


@pytest.mark.parametrize("names", [("set.de.sgm", "set.en.sgm"), ("break.tmx",)])
def test_markup_in_every_command(cli, checkpoint, tmp_path, names):
    source, *references = (CASES / one for one in names)
    plain = {
        "set.de.sgm": (
            ["Ein Hund rennt im Park.", "Ein Kind spielt im Wasser."],
            ["A dog is running in the park.", "A child is playing in the water."],
        ),
        "break.tmx": (["Ein Hund rennt.", "Name Alter"], ["A dog runs.", "Name Age"]),
    }[source.name]
    clean = [write_lines(tmp_path / name, one) for name, one in zip("st", plain, strict=True)]

    def results(source, *references):
        files = "--source", source, *(x for one in references for x in ("--reference", one))
        cli("grid", checkpoint, *files, ONE_CELL, "--out", out := tmp_path / "grid")
        report, output = json.loads((out / "grid.json").read_text()), out / "translations/3+3.txt"
        last = (source, *references)[-1]
        return (
            (report["sentences"], report["cells"][0]["chrf"], output.read_text()),
            cli("translate", checkpoint, "--max-len-b 9 --input", source),
            cli("score", checkpoint, *files),
            cli("compare -t en --json --samples 9", output, output, "--reference", last),
        )

    assert results(source, *references) == results(*clean)


@pytest.mark.parametrize(
    ("name", "sources", "targets"),
    [
        ("locale-header.tsv", "Ein Hund rennt.|Eine Katze schläft.", "A dog runs.|A cat sleeps."),
        ("late-header.tsv", "Ein Hund rennt.|Eine Katze.|Ein Kind.", "A dog runs.|A cat.|A child."),
        ("break.tmx", "Ein Hund rennt.|Name Alter", "A dog runs.|Name Age"),
    ],
)
def test_files_with_both_languages(prepare, data, name, sources, targets):
    folder = prepare(CASES / name, "--like", data)
    for split in "train", "test":
        assert ["|".join(decoded(folder, split, x)) for x in ("de", "en")] == [sources, targets]


def test_a_control_character_in_tmx(cli_error, data, tmp_path):
    files = "--train", CASES / "control.tmx", "--like", data, "--out", tmp_path / "bin"
    error = cli_error("prepare -s de -t en", *files)
    assert "line 4: not valid TMX: XML forbids the control character '&#x1E;'" in error
    assert "--encoding" not in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model-overrides {'decoder_depth':1}", "pass --decoder-depth 1 instead"),
        ("--constraints ordered", "--constraints works only in fairseq-interactive"),
        ("--nbest 9", "--nbest 9 needs a beam as wide"),
    ],
)
def test_flags_that_fairseq_generate_cannot_obey(data, checkpoint, flags, message):
    with pytest.raises(DepthplugError, match=message):
        fairseq_generate(data, checkpoint, TASK, flags)
