"""`depthplug train`."""

import json
import shlex
from itertools import pairwise
from unittest.mock import Mock

import pytest
import torch

import depthplug
from depthplug.cli.main import main
from depthplug.compat import monitoring
from depthplug.text.lines import read_lines
from depthplug.training import budget, choices, examples, from_scratch, last_grid
from depthplug.training.choices import Corpus, Machine
from tests.helpers import (
    OURS,
    arguments,
    fairseq_train,
    lines_of,
    read_checkpoint,
    train_in_process,
    write_lines,
)

SMALL = "--encoder-layers 1 --decoder-layers=2 --encoder-embed-dim 16 --max-tokens 200"
CPU, GPUS = Machine(torch.device("cpu"), 2, True), Machine(torch.device("cuda"), 8, False)
CAPTIONS, TALKS, NEWS = (Corpus(*x, True) for x in [(5e5, 4000), (3e6, 8000), (1.5e8, 32000)])


@pytest.fixture
def legs(monkeypatch):
    """The flags of each fairseq-train, which runs in this process."""
    found = []

    def run(flags, log, *_):
        found.append(flags)
        log.write_text("log")
        train_in_process(flags)

    monkeypatch.setattr(budget, "_run", run)
    return found


@pytest.fixture
def text(corpus, tmp_path):
    for lang in "de", "en":
        lines = lines_of(corpus / f"train.{lang}")
        write_lines(tmp_path / f"train.{lang}", lines[:200])
        write_lines(tmp_path / f"valid.{lang}", lines[200:203])
    return "-s de -t en --train", tmp_path / "train", "--valid", tmp_path / "valid"


def test_the_model_is_that_of_the_line_that_it_prints(cli, text, sources, tmp_path, caplog, warm):
    out = tmp_path / "a model"
    printed = cli("train", *text, SMALL, "--seed 7 --updates 3 --out", out)
    assert "de-en, validation set: 3 sentences" in printed
    assert len(json.loads((out / "grid/grid.json").read_text())["cells"]) == 2
    assert list(out.rglob("*.pt")) == [out / "checkpoint.pt"]
    assert "last_optimizer_state" not in read_checkpoint(out / "checkpoint.pt")
    line = (out / "train.log").read_text().partition("\n")[0]
    assert line in caplog.text
    train_in_process([*shlex.split(line)[1:], "--save-dir", str(tmp_path / "again")])
    models = map(
        depthplug.load, (out, out / "checkpoint.pt", tmp_path / "again/checkpoint_last.pt")
    )
    first, *rest = ([x.score for x in one.stream(sources[:3], max_len_b=4)] for one in models)
    assert rest == [pytest.approx(first, abs=1e-4)] * 2


def test_it_resumes_the_same_run_with_its_first_plan(
    cli, cli_error, legs, text, tmp_path, monkeypatch
):
    command = "train", *text, SMALL, "--out", tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr("depthplug.cli.train._grid", Mock(side_effect=KeyboardInterrupt))
        assert main(arguments(*command, "--updates 4")) != 0
    checkpoint = tmp_path / "out/unfinished/checkpoint_last.pt"
    assert read_checkpoint(checkpoint)["optimizer_history"][-1]["num_updates"] == 4
    assert "another --vocab-size" in cli_error(*command, "--vocab-size 400")
    monkeypatch.setattr(choices, "_DROPOUTS", [(0, 0.5)])
    cli(*command, "--updates 8")
    first, second = (dict(pairwise(one)) for one in legs)
    changed = {name for name in first if name.startswith("--") and first[name] != second[name]}
    assert changed == {"--max-update", "--total-num-update"}
    assert "already exists, with 8 updates" in cli_error(*command, "--updates 8")


def test_a_finished_run_goes_on_with_a_larger_budget(
    cli, cli_error, legs, text, tmp_path, monkeypatch
):
    command = "train", *text, SMALL, "--out", (out := tmp_path / "out")
    cli(*command, "--updates 3")
    first, export = (
        read_checkpoint(out / "checkpoint.pt")["model"],
        (out / "model.json").read_text(),
    )
    assert "another --vocab-size" in cli_error(*command, "--updates 5 --vocab-size 400")
    assert not (out / "unfinished").exists()
    with monkeypatch.context() as patch:
        patch.setattr(from_scratch, "average", Mock(side_effect=KeyboardInterrupt))
        assert main(arguments(*command, "--updates 5 --lr 0")) != 0
    assert (out / "model.json").read_text() == export  # The earlier model is still there.
    cli(*command, "--updates 5 --lr 0")
    torch.testing.assert_close(read_checkpoint(out / "checkpoint.pt")["model"], first)
    cli(*command, "--updates 9")
    flags = [dict(pairwise(one)) for one in legs]
    assert [one["--max-update"] for one in flags] == ["3", "2", "4"]
    assert len({one.get("--seed") for one in flags}) == 3
    assert (out / "model.json").read_text() != export
    assert depthplug.load(out).decoder_layers == 2
    assert "with 9 updates" in cli_error(*command, "--minutes 0.01")


def test_minutes_cover_all_the_work(cli, text, corpus, tmp_path, monkeypatch):
    """By the clock here, preparing takes 100 of the 600 seconds, and training all that it gets."""
    clock, prepare, given = Mock(return_value=0.0), depthplug.cli.prepare.run, {}

    def preparing(args):
        prepare(args)
        clock.return_value += 100

    def training(allowed, flags, folder):
        given["training"], clock.return_value = allowed.seconds, clock() + allowed.seconds
        return budget.train_for(budget.Budget(updates=1), flags, folder)

    monkeypatch.setattr("depthplug.cli.train.time", Mock(monotonic=clock))
    monkeypatch.setattr("depthplug.cli.prepare.run", preparing)
    monkeypatch.setattr(from_scratch, "train_for", training)
    monkeypatch.setattr(
        budget, "_run", lambda flags, log, *_: log.touch() or train_in_process(flags)
    )
    monkeypatch.setattr(last_grid, "stride_for", lambda *x, **_: given.update(grid=x[2]) or 2)
    printed = cli("train", *text, SMALL, "--minutes 10 --out", tmp_path / "out")
    assert given == {"training": 410, "grid": 90}
    assert "one line in 2 for lack of time: 2 sentences" in printed


def test_a_student_gets_what_its_teacher_makes_of_source_text(
    cli, cli_error, legs, checkpoint, corpus, tmp_path, monkeypatch
):
    lines = list(dict.fromkeys(lines_of(corpus / "train.de")))[:60]
    (text := tmp_path / "text").write_bytes("\r\n".join([*lines, "", "Füße"]).encode("cp1252"))
    flags = "-s de -t en --encoding cp1252 --updates 1 --out", (out := tmp_path / "out")
    command = "train", SMALL, "--train", text, *flags, "--teacher"
    with monkeypatch.context() as patch:
        patch.setattr("depthplug.cli.prepare.run", Mock(side_effect=KeyboardInterrupt))
        assert main(arguments(*command, checkpoint)) != 0
    prefix = out / "unfinished/translations"
    sources, targets = (
        list(read_lines(prefix.with_suffix(f".{x}"), "cp1252")) for x in ("de", "en")
    )
    teacher = depthplug.load(checkpoint, precision="int8").stream([*lines, "Füße"], beam=2)
    expected = zip([*lines, "Füße"], teacher, strict=True)
    assert dict(zip(sources, targets, strict=True)) == {
        source: one.text for source, one in expected if not one.reached_limit
    }
    (other := tmp_path / "other.pt").symlink_to(checkpoint)
    assert "another --teacher" in cli_error(*command, other)
    monkeypatch.setattr(examples, "write_text", Mock(side_effect=AssertionError))  # Not again.
    assert "against the teacher's translations" in cli(*command, checkpoint)
    assert depthplug.load(out).decoder_layers == 2


def test_a_bad_teacher_or_text_shows_before_any_work(
    cli_error, stock_checkpoint, checkpoint, text, corpus, tmp_path
):
    command = "train", *text, "--out", tmp_path / "out", "--teacher"
    assert "pass --teacher-data" in cli_error(*command, stock_checkpoint)
    write_lines(tmp_path / "valid.en", ["one line"])
    assert "valid.en" in cli_error(*command, checkpoint)
    few = "--train", write_lines(tmp_path / "few", ["Hund"] * 30), "--out", tmp_path / "out"
    assert "has 1 different lines" in cli_error("train -s de -t en --teacher", checkpoint, *few)
    other = "--train", corpus / "train.de", "--out", tmp_path / "out"
    assert "-t fr" in cli_error("train -s de -t fr --teacher", checkpoint, *other)
    assert not (tmp_path / "out").exists()


def test_prepared_data_in_the_other_direction_for_some_minutes(cli, legs, data, tmp_path):
    flags = "--criterion label_smoothed_cross_entropy --decoder-layers 1 --max-valid-steps 1"
    cli("train", data, "-s en -t de --minutes 0.01", SMALL, flags, "--out", tmp_path / "out")
    assert not any(one.startswith("--nxm") for one in legs[0])
    assert depthplug.load(tmp_path / "out").vocabulary.target_lang == "de"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "name a folder of prepared data"),
        ("nowhere", "no such data folder"),
        ("DATA --vocab-size 9", "--vocab-size is for raw text"),
        ("DATA --max-update=9", "--max-update follows from"),
        ("DATA --updates 0", "--updates 0"),
        ("DATA -s de", "both -s and -t"),
        ("DATA -s de -t fr", "dict.fr.txt"),
        ("-s de -t en --train nowhere", "nowhere"),
        ("DATA --teacher old.pt", "--teacher is for raw text"),
        ("DATA --teacher-data old", "--teacher-data needs --teacher"),
    ],
)
def test_bad_input_leaves_nothing(cli_error, data, tmp_path, flags, cause):
    words = [data if one == "DATA" else one for one in flags.split()]
    assert cause in cli_error("train", *words, "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("counts", "machine", "hours", "width", "dropout"),
    [
        (CAPTIONS, CPU, 0.1, 128, 0),
        (CAPTIONS, GPUS, 1, 128, 0.3),
        (TALKS, CPU, 1, 128, 0.1),
        (TALKS, GPUS, 1, 256, 0.3),
        (NEWS, CPU, 1, 128, 0),
        (NEWS, GPUS, 1, 512, 0.2),
    ],
)
def test_the_plan_follows_the_data_the_machine_and_the_time(counts, machine, hours, width, dropout):
    plan = choices.plan_for(counts, machine, 3600 * hours, 0)
    assert plan[:2] == (width, dropout)
    one, many = (choices.flags_for(plan, counts, x)[0] for x in (CPU, GPUS))
    sizes = "max-tokens", "update-freq", "distributed-world-size"
    assert len({torch.tensor([x[key] for key in sizes]).prod().item() for x in (one, many)}) == 1
    assert ("fp16" in one, "fp16" in many) == (False, True)


@pytest.mark.parametrize(
    ("words", "rate", "keeps_size"),
    [
        ("--seed 2", 5e-3, True),
        ("--optimizer adam", 2.5e-3, True),
        ("--encoder-embed-dim=512", 1e-3, True),
        ("--arch depth_transformer_big", 5e-4, False),
        ("--finetune-from-model old.pt --lr 1", None, False),
    ],
)
def test_the_rate_follows_a_size_of_the_users(words, rate, keeps_size):
    chosen, _ = choices.flags_for(choices.plan_for(CAPTIONS, CPU, 60, 0), CAPTIONS, CPU)
    left = choices.left_by(words.split(), chosen)
    assert (left.get("lr"), "encoder-ffn-embed-dim" in left) == (rate, keeps_size)
    assert ("adam-betas" in left) != (left.get("optimizer") == "soap")


def test_like_fine_tunes_and_draws_curves(cli, legs, text, checkpoint, tmp_path):
    flags = "--updates 1 --lr 0 --log-interval 1 --tensorboard-logdir", tmp_path / "curves"
    cli("train", *text, "--like", checkpoint, *flags, "--out", tmp_path / "out")
    found, start = (
        read_checkpoint(x)["model"] for x in (tmp_path / "out/checkpoint.pt", checkpoint)
    )
    torch.testing.assert_close(found, start)
    assert list((tmp_path / "curves/train_inner").glob("events.*"))


def test_curves_that_cannot_be_drawn_are_refused(data, tmp_path, monkeypatch):
    monkeypatch.setattr(monitoring, "_LIBRARIES", {"tensorboard_logdir": ("absent",)})
    with pytest.raises(depthplug.DepthplugError, match="--tensorboard-logdir needs `pip install"):
        fairseq_train(data, tmp_path, OURS, "--tensorboard-logdir", tmp_path)


def test_a_run_that_was_stopped_at_once_still_spends_its_budget(tmp_path, monkeypatch):
    """The first update takes 3 seconds, and each other one 0.1."""
    state = {"now": budget._Reached(1, 3.0)}

    def leg(flags, *_):
        given = dict(pairwise(flags))
        fitting = 1 + int((3600 * float(given["--stop-time-hours"]) - 3) * 10) + 1
        updates = min(fitting, int(given["--max-update"]))
        state["now"] = budget._Reached(updates, 3 + (updates - 1) / 10)

    budget.checkpoint_in(tmp_path).touch()
    monkeypatch.setattr(budget, "_reached", lambda _: state["now"])
    monkeypatch.setattr(budget, "_run", leg)
    budget.train_for(budget.Budget(seconds=600), [], tmp_path)
    assert state["now"].seconds > 580
