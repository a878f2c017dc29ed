"""Halting classifiers and exit policies in fairseq's commands."""

import gc
import logging
import re

import pytest
import torch

import depthplug
from depthplug import DepthplugError
from depthplug.evaluation.decoding import tally_of
from depthplug.search.policy import Policy
from tests.helpers import (
    EXITS,
    PLUGIN,
    SMALL,
    fairseq_generate,
    fairseq_train,
    logged,
    read_checkpoint,
)

TASK = "--task depth_translation"
HEAD = {"decoder.halting.linear.weight", "decoder.halting.linear.bias"}


def weights(path):
    return read_checkpoint(path)["model"]


def test_training_the_head_alone_leaves_the_model_as_it_was(checkpoint, halting_checkpoint):
    before, after = weights(checkpoint), weights(halting_checkpoint)
    assert after.keys() - before.keys() == HEAD
    torch.testing.assert_close({name: after[name] for name in before}, dict(before), atol=0, rtol=0)


def test_the_price_of_a_layer_decides_where_the_head_exits(data, checkpoint, tmp_path, caplog):
    """The lower exits get classifiers that know nothing, so the oracle's choice is clear."""
    state = torch.load(checkpoint)
    state["cfg"]["model"]["exit_untied"] = True
    zeros = torch.zeros_like(state["model"]["decoder.output_projection.weight"])
    state["model"].update({f"decoder.exit_projections.{n}.weight": zeros for n in (0, 1)})
    torch.save(state, checkpoint := tmp_path / "untied.pt")

    def average_exits(price):
        """The oracle's and the head's, on the validation set."""
        flags = "--halting multinomial --exit-freeze-model --exit-oracle likelihood --max-update 50"
        start = f"--exit-lambda {price} --lr 3e-2 --finetune-from-model", checkpoint
        with caplog.at_level(logging.INFO):
            fairseq_train(data, tmp_path / price, EXITS, flags, *start)
        last = logged(caplog, "valid")[-1]
        return float(last["valid_oracle_exit"]), float(last["valid_average_exit"])

    assert average_exits("0") == pytest.approx((3, 3), abs=0.2)
    assert average_exits("5") == pytest.approx((1, 1), abs=0.2)


@pytest.mark.parametrize("precision", ["--fp16 --fp16-init-scale 1", "--autocast bf16"])
def test_both_stages_train_the_whole_model_and_resume(data, tmp_path, precision):
    first = fairseq_train(data, tmp_path / "1", EXITS, SMALL, precision, "--exit-mode mixed")
    flags = EXITS, precision, "--halting sequence --exit-untied --finetune-from-model", first
    second = weights(fairseq_train(data, tmp_path / "2", *flags))
    third = weights(fairseq_train(data, tmp_path / "2", *flags, "--max-update 3"))
    assert {*HEAD, "decoder.exit_projections.1.weight"} < second.keys()
    for name in "encoder.layers.0.fc1.weight", "decoder.exit_projections.1.weight", *HEAD:
        assert 0 < (third[name] - second[name]).abs().max() < 0.02


def test_fine_tuning_starts_only_what_is_new(data, halting_checkpoint, tmp_path):
    before = weights(halting_checkpoint)

    def tuned(name, flags):
        start = "--lr 0 --max-update 1 --disable-validation --finetune-from-model"
        return weights(fairseq_train(data, tmp_path / name, flags, start, halting_checkpoint))

    shared = before["decoder.output_projection.weight"]
    untied = {**before, **{f"decoder.exit_projections.{n}.weight": shared for n in (0, 1)}}
    torch.testing.assert_close(dict(tuned("untied", f"{EXITS} --exit-untied")), untied)
    assert tuned("other", f"{EXITS} --halting sequence")["decoder.halting.linear.bias"].shape == (
        3,
    )
    assert tuned("none", f"{PLUGIN} --halting none").keys() == before.keys() - HEAD


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{PLUGIN} --halting geometric", "--halting geometric needs --criterion exit_oracle_loss"),
        (f"{EXITS} --exit-untied --criterion cross_entropy", "--exit-untied needs --criterion"),
        (f"{EXITS} --halting poisson", "--halting poisson: must be one of sequence, "),
        (f"{EXITS} --halting sequence --decoder-layers 1", "needs --decoder-layers 2 or more"),
        (f"{EXITS} --halting sequence --exit-freeze-model", "needs --finetune-from-model"),
        (f"{EXITS} --exit-freeze-model --finetune-from-model CKPT", "freeze-model needs --halting"),
        (f"{EXITS} --halting sequence --restore-file CKPT", "cannot change in a run that resumes"),
    ],
)
def test_training_mistakes_are_refused(data, checkpoint, tmp_path, flags, message, monkeypatch):
    if "cross_entropy" in flags:
        monkeypatch.setattr("tests.helpers.TRAINING", "--cpu --optimizer adam --max-tokens 400")
    parts = (flags.removesuffix("CKPT"), checkpoint) if flags.endswith("CKPT") else (flags,)
    with pytest.raises(DepthplugError, match=message):
        fairseq_train(data, tmp_path, *parts)


@pytest.mark.parametrize(("name", "thresholds"), [("confidence", "0.6,0.4"), ("learned", "0.5")])
def test_generate_gives_and_logs_what_the_api_does(
    data, halting_checkpoint, sources, tmp_path, caplog, name, thresholds
):
    options = {"exit_policy": name, "exit_thresholds": thresholds, "encoder_depth": 2}
    expected = list(
        depthplug.load(halting_checkpoint).stream(sources, max_len_b=40, bare=True, **options)
    )
    assert 1 < tally_of(expected).average_exit < 3
    Policy(**options).write(tmp_path / "policy.json", {})
    by_flags = (f"--exit-policy {name} --exit-thresholds {thresholds} --encoder-depth 2",)
    for flags in by_flags, ("--policy-file", tmp_path / "policy.json"):
        gc.collect()
        caplog.clear()
        with caplog.at_level(logging.INFO):
            found = fairseq_generate(data, halting_checkpoint, TASK, *flags)
            gc.collect()  # The generator logs at its end, which in a command is the exit.
        assert [row[1] for row in found] == [" ".join(one.symbols[:-1]) for one in expected]
        assert str(tally_of(expected)) in caplog.messages


def test_print_step_shows_the_exits(data, checkpoint, translator, sources, tmp_path):
    flags = "--exit-policy confidence --exit-thresholds 0.6 --print-step --results-path"
    fairseq_generate(data, checkpoint, TASK, flags, tmp_path)
    printed = dict(
        re.findall(r"^I-(\d+)\t(.*)", (tmp_path / "generate-test.txt").read_text(), re.M)
    )
    expected = translator.stream(
        sources, exit_policy="confidence", exit_thresholds=0.6, max_len_b=40, bare=True
    )
    assert printed == {str(i): " ".join(map(str, one.exits)) for i, one in enumerate(expected)}


@pytest.mark.parametrize("flags", ["--sampling --beam 1", "--score-reference", "ENSEMBLE"])
def test_a_policy_is_refused_where_it_would_be_ignored(data, checkpoint, flags):
    path = f"{checkpoint}:{checkpoint}" if flags == "ENSEMBLE" else checkpoint
    with pytest.raises(DepthplugError, match=r"random cannot .* (fairseq's search|an ensemble)"):
        fairseq_generate(data, path, TASK, "--exit-policy random", flags.removesuffix("ENSEMBLE"))
