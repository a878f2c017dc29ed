import json
import logging
import math

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.criterions.masked_lm import MaskedLmConfig, MaskedLmLoss

from depthplug import DepthplugError
from depthplug.evaluation.teacher_forcing import masked_batches
from depthplug.formats.checkpoint import Checkpoint
from depthplug.text.processor import TextProcessor
from depthplug.translator.loading import load_monolingual
from tests.helpers import (
    OURS,
    PAD,
    TRAINING,
    arguments,
    fairseq_train,
    latent_criterion,
    logged,
    record_rows,
    train_in_process,
)

MODEL = (
    "--task depth_masked_language_modeling --arch depth_masked_lm --encoder-layers 3 "
    "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --encoder-attention-heads 2 "
    "--sample-break-mode eos --tokens-per-sample 64 --criterion masked_lm"
)
GATED = "--criterion latent_depth_loss --latent-layers encoder --gate-encoder-target 2"


def train(data, folder, *flags):
    plain = TRAINING.replace("--label-smoothing 0.1", "")
    train_in_process(arguments(data, plain, MODEL, "--save-dir", folder, *flags))
    return folder / "checkpoint_last.pt"


@pytest.fixture(scope="module")
def gated(text, tmp_path_factory):
    path = train(text, tmp_path_factory.mktemp("gated"), GATED, "--max-update 60")
    state = torch.load(path)
    state["model"]["encoder.gates.weight"] = torch.tensor([[2.0, -1.0, 1.0]])
    torch.save(state, path)
    return path


@pytest.mark.parametrize(
    "flags",
    ["", GATED, f"{GATED} --fp16 --fp16-init-scale 2", "--task masked_lm --encoder-layerdrop 0.2"],
)
def test_it_learns(text, tmp_path, caplog, flags):
    with caplog.at_level(logging.INFO):
        train(text, tmp_path, flags, "--max-update 30")
    assert float(logged(caplog, "valid")[-1]["valid_ppl"]) < 100  # Half of chance


def test_the_latent_loss_and_the_score_are_fairseqs_loss(gated, corpus, cli, tmp_path):
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([str(gated)])
    checkpoint, lines = Checkpoint.read(gated), (corpus / "test.en").read_text().splitlines()
    calls, total, tokens = record_rows(model.eval().encoder.layers), 0, 0
    for inputs, target, *_ in masked_batches(model, checkpoint.vocabulary, checkpoint.task, lines):
        sample = {"net_input": inputs, "target": target, "ntokens": 1, "nsentences": 1}
        expected, size, _ = MaskedLmLoss(MaskedLmConfig(tpu=False), task)(model, sample)
        torch.testing.assert_close(latent_criterion()(model, sample)[:2], (expected, int(size)))
        total, tokens = total + expected.item(), tokens + int(size)
    assert list(map(bool, calls)) == [True, False, True]

    flags = "--input", corpus / "test.en", "--out", tmp_path / "score.json"
    assert "with 2 layers" in cli("score", gated, *flags)
    report = json.loads((tmp_path / "score.json").read_text())
    assert (report["tokens"], report["perplexity"]) == (
        tokens,
        pytest.approx(math.exp(total / tokens), rel=1e-4),
    )
    assert "with 1 layer\n" in cli("score", gated, *flags, "--encoder-depth 1")
    assert json.loads((tmp_path / "score.json").read_text())["perplexity"] != report["perplexity"]


@pytest.mark.parametrize(("mode", "samples"), [("eos", 7), ("complete", 5)])
def test_samples_keep_every_token_and_fit_the_model(gated, mode, samples):
    model, vocabulary = load_monolingual(Checkpoint.read(gated), "cpu")
    lines = ["The dog sees.", "The cat sees.", "The dog sees.", "", "The cat sees.", "dog " * 150]
    batches = list(masked_batches(model, vocabulary, {"sample_break_mode": mode}, lines))
    rows = [row[row != PAD] for one in batches for row in one.inputs["src_tokens"]]
    size = sum(len(TextProcessor(vocabulary, "en").encode(one)) + 1 for one in lines if one)
    assert len(rows) == samples
    assert max(map(len, rows)) == 64
    assert sum(len(row) - 1 for row in rows) == size


def test_probe(gated, corpus, cli, tmp_path):
    printed = cli("probe", gated, "--source", corpus / "test.en", "--out", tmp_path)
    assert "en selects 2 encoder layers: 1 3" in printed
    assert min(json.loads((tmp_path / "probe.json").read_text())["gradient_norms"]["encoder"]) > 0


def test_mistakes(gated, text, data, checkpoint, cli_error, tmp_path):
    (empty := tmp_path / "empty").write_text("\n")
    assert "is a masked language model, but a translation" in cli_error("translate", gated)
    assert "is a translation model: pass both" in cli_error("score", checkpoint)
    assert "has no decoder" in cli_error("score", gated, "--decoder-depth 1")
    assert "too little text" in cli_error("score", gated, "--input", empty)
    assert "allows 1 to 3" in cli_error("score", gated, "--encoder-depth 4")
    for flags, message in (
        ("--latent-layers both", "--latent-layers both: must be one of encoder, none"),
        ("--criterion nxm_loss", "nxm_loss needs a model with a decoder"),
        ("--arch depth_transformer", "--arch depth_transformer is a translation model"),
    ):
        with pytest.raises(DepthplugError, match=message):
            train(text, tmp_path, flags)
    with pytest.raises(DepthplugError, match=r"dict\.txt: no such file"):
        train(data, tmp_path)
    with pytest.raises(DepthplugError, match=r"dictionary of .* is not the one"):
        fairseq_train(data, tmp_path, OURS, "--finetune-from-model", gated)
