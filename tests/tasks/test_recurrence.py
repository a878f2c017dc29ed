"""Recurrent models from training to the commands."""

import json
import logging
import math

import pytest
import torch

import depthplug
from depthplug import DepthplugError
from depthplug.search.policy import Policy
from tests.helpers import (
    MULTILINGUAL,
    OURS,
    fairseq_generate,
    fairseq_train,
    logged,
    read_checkpoint,
)
from tests.tasks.test_language_modeling import evaluate
from tests.tasks.test_language_modeling import train as train_lm

SAMPLED = (
    "--criterion refinement_loss --recurrence lrt --thought-tokens 2 --sample-thought-tokens "
    "--refinement-passes 2"
)


@pytest.fixture(scope="module")
def trained(data, checkpoint, tmp_path_factory):
    """From a plain model."""
    flags = OURS, SAMPLED, "--max-update 20 --lr 1e-3 --finetune-from-model", checkpoint
    return fairseq_train(data, tmp_path_factory.mktemp("lrt"), *flags)


def test_fairseq_and_the_translator_agree_at_each_number_of_thoughts(trained, data, sources):
    translator, scores = depthplug.load(trained, device="cpu"), []
    for count in 0, 2:
        flags = f"--task depth_translation --decode-thoughts {count} --encoder-depth 2 --beam 2"
        theirs = [score for _, _, score in fairseq_generate(data, trained, flags)]
        options = {"decode_thoughts": count, "encoder_depth": 2, "beam": 2, "max_len_b": 40}
        ours = translator.stream(sources, **options, bare=True)
        scores.append([sum(one.log_probs) / one.tokens / math.log(2) for one in ours])
        assert scores[-1] == pytest.approx(theirs, abs=1e-3)
    assert scores[0] != pytest.approx(scores[1], abs=1e-2)
    assert translator.translate(sources[:3]) == translator.translate(sources[:3], decode_thoughts=2)


def test_a_resumed_run_repeats(data, tmp_path, caplog):
    flags = OURS, SAMPLED, "--disable-validation"
    whole = fairseq_train(data, tmp_path / "whole", *flags, "--max-update 5")
    fairseq_train(data, tmp_path / "parts", *flags, "--max-update 2")
    parts = fairseq_train(data, tmp_path / "parts", *flags, "--max-update 5")
    torch.testing.assert_close(*(read_checkpoint(one)["model"] for one in (whole, parts)))


def test_fine_tuning_back_to_a_plain_model(trained, data, tmp_path):
    flags = OURS, "--disable-validation --finetune-from-model", trained
    with pytest.raises(DepthplugError, match="nxm_loss cannot be combined with --recurrence lrt"):
        fairseq_train(data, tmp_path, *flags)
    plain = depthplug.load(fairseq_train(data, tmp_path, *flags, "--recurrence none"))
    assert plain.model.decoder.blocks_per_token == 3


def test_the_grid_has_an_axis_of_thoughts(trained, corpus, cli, tmp_path):
    text = "--source", corpus / "test.de", "--reference", corpus / "test.en", "--max-len-b 8"
    printed = cli("grid", trained, *text, "--encoder-depth 2 --other-beams none --out", tmp_path)
    names = [line.split()[0] for line in printed.splitlines() if line[1:4] == "+3t"]
    assert names == ["3+3t2", "2+3t2", "2+3t1", "2+3t0"]
    cells = json.loads((tmp_path / "grid.json").read_text())["cells"]
    assert [one["decode_thoughts"] for one in cells] == [2, 2, 1, 0]
    assert cells[2]["flops_per_token"] > 1.5 * cells[3]["flops_per_token"]
    Policy(encoder_depth=2, decode_thoughts=0).write(tmp_path / "policy.json", {})
    for flags in (
        ["--encoder-depth 2 --decode-thoughts 0"],
        ["--policy-file", tmp_path / "policy.json"],
    ):
        lines = cli("translate", trained, "--input", corpus / "test.de", "--max-len-b 8", *flags)
        assert lines == (tmp_path / "translations/2+3t0.txt").read_text()


def test_commands_that_need_a_plain_decoder(trained, corpus, cli_error, tmp_path):
    text, out = ("--source", corpus / "test.de", "--reference", corpus / "test.en"), tmp_path / "o"
    for command in (
        ("export",),
        ("probe", *text),
        ("selector", *text),
        ("tune", *text, "--max-bleu-loss 1"),
        ("grid", *text, "--decoder-depth 1"),
    ):
        error = cli_error(command[0], trained, *command[1:], "--out", out)
        assert "cannot be combined with --recurrence lrt" in error
    assert not out.exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--recurrence lrt --interleaved-subsets 2 --checkpoint-activations",
        "--recurrence ponder --thought-tokens 1 --refinement-passes 2 --criterion cross_entropy",
        "--loops 2 --fp16 --fp16-init-scale 2",
    ],
)
def test_a_language_model_learns(text, tmp_path, caplog, flags):
    with caplog.at_level(logging.INFO):
        train_lm(text, tmp_path, "--criterion refinement_loss --max-update 15", flags)
    assert float(logged(caplog, "valid")[-1]["valid_ppl"]) < 100  # Half of chance


def test_validation_fairseq_and_score_agree(text, cli, tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        path = train_lm(text, tmp_path, SAMPLED, "--max-update 10 --valid-subset test")
    validated, found = float(logged(caplog, "test")[-1]["test_ppl"]), []
    for flags, blocks in ("", 9), ("--decode-thoughts 0", 3):
        cli("score", path, "--input", text / "text/test.en", flags, "--out", tmp_path / "score")
        score = json.loads((tmp_path / "score").read_text())
        found.append(float(evaluate(text, path, flags)["perplexity"]))
        assert (score["perplexity"], score["blocks_per_token"]) == (
            pytest.approx(found[-1], 1e-4),
            blocks,
        )
    assert validated == pytest.approx(found[0], 1e-3) != found[1]


def test_several_pairs_with_bleu_in_validation(multilingual_data, sources, tmp_path, caplog):
    flags = MULTILINGUAL, SAMPLED, '--eval-bleu --eval-bleu-args {"max_len_b":3,"beam":2}'
    with caplog.at_level(logging.INFO):
        translator = depthplug.load(fairseq_train(multilingual_data, tmp_path, *flags))
    assert "valid_bleu" in logged(caplog, "valid")[-1]
    scores = {
        next(
            translator.stream(sources[:1], target_lang=lang, decode_thoughts=k, max_len_b=3)
        ).log_probs
        for lang in ("en", "ne")
        for k in (0, 1)
    }
    assert len(scores) == 4
