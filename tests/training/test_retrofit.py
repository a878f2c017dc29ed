"""`depthplug retrofit`, and `fairseq-train` on a published model."""

import json
import re
import signal
from argparse import Namespace

import pytest
import torch

import depthplug
from depthplug import DepthplugError
from depthplug.cli.main import main
from depthplug.evaluation.selection import cell_options
from depthplug.search.shortlist import Shortlist
from depthplug.training import budget, examples, retrofit
from depthplug.translator.loading import Stock, load_translator
from tests.helpers import (
    CASES,
    OURS,
    arguments,
    fairseq_generate,
    fairseq_train,
    lines_of,
    train_in_process,
    write_lines,
)

SHORT = {"max_len_b": 12, "warn": False}
LAST = "checkpoint_last.pt"


@pytest.fixture
def quick(monkeypatch):
    """fairseq-train runs in this process, for so many updates a leg whatever they take."""

    def use(updates):
        def leg(flags, *_):
            reached = budget._reached(budget.Path(flags[flags.index("--save-dir") + 1], LAST))
            limits = f"--stop-time-hours 0 --max-update {reached.updates + updates}"
            train_in_process([*flags, *arguments(limits, "--total-num-update 1000")])

        monkeypatch.setattr(budget, "_run", leg)

    return use


def agreement(translator, sources, **options):
    found, expected = (translator.translate(sources, beam=1, **x) for x in (options, {}))
    return sum(a == b for a, b in zip(found, expected, strict=True)) / len(sources)


def test_full_depth_stays_and_a_shallow_one_follows_it(
    quick, cli, stock_checkpoint, data, corpus, sources, tmp_path
):
    quick(60)
    text = write_lines(tmp_path / "text", lines_of(corpus / "train.de")[:600])
    out, flags = tmp_path / "out", "--minutes 5"
    printed = cli("retrofit", stock_checkpoint, "--data", data, "--text", text, "--out", out, flags)
    assert "against the original's translations" in printed
    assert not (out / retrofit.UNFINISHED).exists()
    cells = json.loads((out / "grid/grid.json").read_text())["cells"]
    shallow = [(3, 2), (3, 1), (2, 2), (2, 1)]
    assert [(x["encoder_depth"], x["decoder_depth"]) for x in cells] == [(3, 3), *shallow]
    original, flexible = depthplug.load(stock_checkpoint, data=data), depthplug.load(out)
    assert flexible.translate(sources, nbest=2) == original.translate(sources, nbest=2)
    unseen = lines_of(corpus / "train.de")[600:900]
    for cell in shallow:
        before, after = (agreement(x, unseen, **cell_options(cell)) for x in (original, flexible))
        assert after > before
    assert agreement(flexible, sources, draft_depth=2) == 1
    assert agreement(flexible, sources, shortlist=out / retrofit.SHORTLIST) > 0.9
    cli(
        "export --format depthplug --encoder-depth 2 --decoder-depth 2",
        out,
        "--out",
        tmp_path / "cut",
    )
    cut = depthplug.load(tmp_path / "cut")
    assert cut.translate(sources) == flexible.translate(sources, **cell_options((2, 2)))


def test_tokenised_text_teaches_what_raw_text_does(quick, monkeypatch, cli, corpus, tmp_path):
    quick(1)
    splits = "--train", corpus / "valid", "--valid", corpus / "test"
    cli(
        "prepare -s de -t en --vocab-size 376 --tokenizer moses", *splits, "--out", tmp_path / "bin"
    )
    model, seen = fairseq_train(tmp_path / "bin", tmp_path / "model", OURS, "--max-update 1"), []
    monkeypatch.setattr(examples, "check_usable", lambda found: seen.append(sorted(found)))
    monkeypatch.setattr(examples, "_key", lambda row: int(re.sub(r"\D", "", row[0])))  # one order
    for number, form in enumerate(['"{}"', "&quot; {} &quot;"]):
        text = write_lines(
            tmp_path / f"{number}.txt", [form.format(f"Hund {x}") for x in range(20)]
        )
        copy = write_lines(tmp_path / f"{number}.copy", lines_of(text))
        flags = "--decoder-depth 1 --minutes 5" + " --tokenized" * number
        cli("retrofit", model, "--text", text, "--reference", copy, flags, "--out", f"{text}.out")
    raw, tokenised = seen
    assert len(raw) == 18
    assert tokenised == raw


def test_it_resumes_only_the_same_run(
    quick, monkeypatch, cli, cli_error, published, corpus, tmp_path
):
    out, text = tmp_path / "out", write_lines(tmp_path / "de", lines_of(corpus / "train.de")[:40])
    reference = write_lines(tmp_path / "en", lines_of(corpus / "train.en")[:40])
    command = "retrofit", published("t5"), "--text", text, "--reference", reference, "--out", out

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(budget, "_run", interrupt)
    monkeypatch.setattr(examples, "_FIRST_PART", 8)
    monkeypatch.setattr(retrofit, "_TRANSLATING_SHARE", 0)
    assert main(arguments(*command, "-t en")) != 0
    monkeypatch.setattr(retrofit, "_TRANSLATING_SHARE", 0.3)  # There would be time for more.
    assert "was begun with another -s or -t" in cli_error(*command, "-t fr")
    assert "another --decoder-depth" in cli_error(*command, "-t en --decoder-depth 2")
    assert "another --exit-block-ffn-dim" in cli_error(*command, "-t en --exit-block-ffn-dim 0")
    monkeypatch.setattr(examples, "write_text", interrupt)  # They are not made again.
    quick(1)
    cli(*command, "-t en")
    flexible, lines = depthplug.load(out), lines_of(text)[:2]
    for lang in "en", "fr":
        expected = depthplug.load(published("t5")).translate(lines, target_lang=lang, **SHORT)
        assert flexible.translate(lines, target_lang=lang, **SHORT) == expected
    shallow = flexible.translate(lines, target_lang="en", decoder_depth=1, **SHORT)
    assert flexible.translate(lines, decoder_depth=1, **SHORT) == shallow
    with pytest.raises(DepthplugError, match="trained for de-en alone"):
        flexible.translate(lines, target_lang="fr", decoder_depth=1)
    assert str(out) in cli_error(*command, "-t en")


@pytest.mark.parametrize(
    ("flags", "lines", "cause"),
    [
        ("--decoder-depth 3", 30, "must be from 1 to 2"),
        ("--encoder-depth 0", 30, "--encoder-depth 0: must be from 1 to"),
        ("--exit-block-layers 0", 30, "--exit-block-layers 0"),
        ("--exit-block-ffn-dim 9999", 30, "must be at most"),
        ("--minutes -1", 30, "--minutes"),
        ("--minutes 0 --decoder-depth 1", 30, "has no effect with --minutes 0"),
        ("--minutes 0", 5, "has 5 different lines"),
        ("", 5, "has 5 different lines"),
    ],
)
def test_bad_input_leaves_nothing(cli_error, published, corpus, tmp_path, flags, lines, cause):
    text = write_lines(tmp_path / "text", lines_of(corpus / "train.de")[:lines])
    out = "--out", tmp_path / "out"
    assert cause in cli_error("retrofit", published("marian"), "--text", text, *out, flags)
    assert list(tmp_path.iterdir()) == [text]


def test_training_ends_with_the_command(tmp_path, monkeypatch):
    """The stand-in for fairseq-train has this process told to end, and saves when it is told so."""
    script = 'trap "touch saved; exit" TERM; echo; while :; do sleep 0.05; done'
    (tmp_path / "fairseq-train").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "fairseq-train").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    monkeypatch.setattr(budget, "_LOSS", Namespace(search=lambda _: signal.raise_signal(15)))
    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        budget.train_for(budget.Budget(seconds=60), [], tmp_path / "run")
    assert (tmp_path / "saved").exists()


def test_the_sample_depends_on_the_text_alone():
    rows = [(f"line {one}",) for one in range(50)]
    assert examples.sample([*reversed(rows), (" ",), *rows]) == examples.sample(rows) != rows
    spaced = [(one.replace(" ", "\xa0") + " ",) for (one,) in rows]
    words = [[one.split() for (one,) in examples.sample(x)] for x in (rows, spaced, rows + spaced)]
    assert words[0] == words[1] == words[2]


@pytest.mark.parametrize("name", ["t5", "nllb", "mbart25", "bart", "marian"])
def test_fairseq_trains_a_published_model_on_what_it_decodes(
    cli, published, corpus, tmp_path, name
):
    """At a rate of 0, both of fairseq's commands must meet the model as `depthplug.load` does."""
    folder, data = published(name), tmp_path / "bin"
    splits = "--train", corpus / "valid", "--valid", corpus / "test", "--test", corpus / "test"
    cli("prepare -s de -t en --like", folder, *splits, "--out", data)
    flags = "--task depth_translation --arch depth_transformer --criterion nxm_loss --lr 0"
    flags += " --max-update 1 --finetune-from-model"
    trained = fairseq_train(data, tmp_path, flags, folder)
    pair = {} if name == "bart" else {"source_lang": "de", "target_lang": "en"}
    lines, options = lines_of(corpus / "test.de"), {"beam": 1, "unkpen": 0.0, "bare": True, **SHORT}
    expected = list(depthplug.load(folder, **pair).stream(lines, **options))
    flexible = depthplug.load(trained, **pair)
    assert flexible.translate(lines, **options) == [one.text for one in expected]
    assert len(flexible.translate(lines[:1], encoder_depth=1, decoder_depth=1, **options)) == 1
    search = "--task depth_translation --beam 1 --max-len-b 12 --unkpen 0"
    scores = [one[2] for one in fairseq_generate(data, trained, search)]
    assert scores == pytest.approx([one.score / 0.693147 for one in expected], abs=1e-3)
    rows = list(zip(lines, lines_of(corpus / "test.en"), strict=True))
    forced = [x[2] for x in fairseq_generate(data, trained, search, "--score-reference")]
    plain = load_translator(folder, Stock(**pair), device="cpu", packed=False).for_pair()
    source, target = plain.source_tokens(rows[0][0])[0], plain.codec.encode_target(rows[0][1])
    tokens = torch.tensor([[plain.codec.start, *plain.codec.prefix, *target]])
    own = plain.model(torch.tensor([source]), None, tokens[:, :-1])[0].log_softmax(dim=2)
    mean = own.gather(2, tokens[:, 1:, None]).mean().item()
    assert forced[0] == pytest.approx(mean / 0.693147, abs=1e-3)


def test_it_keeps_defaults_and_earlier_depths(
    quick, cli, checkpoint, translator, corpus, sources, tmp_path
):
    quick(1)
    text = "--text", write_lines(tmp_path / "text", lines_of(corpus / "train.de")[:30])
    first, second, third = (tmp_path / one for one in "abc")
    cli("export --format depthplug --beam 1", checkpoint, "--out", first)
    cli("retrofit", first, *text, "--decoder-depth 2 --minutes 0.01 --out", second)
    cli("retrofit", second, *text, "--decoder-depth 1 --minutes 0.01 --out", third)

    def scores(model, cell, **options):
        depths = dict(zip(("encoder_depth", "decoder_depth"), cell, strict=True))
        return [one.score for one in model.stream(sources[:4], **depths, **options, **SHORT)]

    once, twice = map(depthplug.load, (second, third))
    for cell in (3, 3), (2, 3), (2, 2), (3, 1):
        assert scores(once, cell) == scores(translator, cell, beam=1)
    assert scores(twice, (3, 2)) == scores(once, (3, 2)) != scores(translator, (3, 2), beam=1)
    assert scores(twice, (3, 1)) != scores(once, (3, 1))


def test_a_refused_text_leaves_room_for_a_good_one(
    quick, cli, cli_error, published, corpus, tmp_path
):
    quick(1)
    command = "retrofit", published("marian"), "--minutes 0.01 --out", tmp_path / "out", "--text"
    endless = write_lines(tmp_path / "long", [f"Hund{one} " * 200 for one in range(20)])
    assert "has no sentence of at most" in cli_error(*command, endless)
    cli(*command, corpus / "test.de", "--reference", corpus / "test.en")
    # So short a text cannot tell which types are needed.
    flexible, lines = depthplug.load(tmp_path / "out"), lines_of(CASES / "shortlist.en")
    narrow = flexible.translate(lines, shortlist=tmp_path / "out" / retrofit.SHORTLIST, **SHORT)
    assert narrow == flexible.translate(lines, **SHORT)


def test_a_shortlist_grows_until_it_holds_the_held_out_tokens():
    narrow = Shortlist(torch.arange(100) < 10, torch.zeros(5, 1, dtype=torch.int32))
    usual = [examples.Example([4], [5] * 100)] * 4
    assert retrofit._widened(narrow, usual) is narrow
    wider = retrofit._widened(narrow, [*usual, examples.Example([4], [20, 30, 40, 50, 60])])
    assert wider.frequent.tolist() == [one <= 30 for one in range(100)]
