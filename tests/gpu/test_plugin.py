"""A GPU against the CPU and against stock fairseq. The manual's commands also take a GPU."""

import logging
from itertools import product
from statistics import mean

import pytest
import torch

import depthplug
from depthplug.criterions.nxm import NxMCriterion
from depthplug.criterions.refinement import RefinementCriterion
from depthplug.losses.nxm import Batch
from depthplug.nn.residuals import RESIDUALS
from tests.helpers import (
    BIN,
    GPU,
    GPU_TRAINING,
    LATENT,
    OURS,
    RECURRENT,
    ROOT,
    arguments,
    as_sample,
    design_model,
    fairseq_generate,
    fairseq_train,
    free_port,
    gradients,
    logged,
    random_batch,
    read_checkpoint,
    run_ranks,
    stub_task,
)

pytestmark = pytest.mark.gpu

SGD = "--optimizer sgd --lr 0.1 --momentum 0.9 --disable-validation"
MODELS = {
    **{name: {"residual": name} for name in RESIDUALS},
    **{name: {"residual": "pre", **one} for name, one in RECURRENT.items() if name != "sampled"},
}
DECODINGS = {
    "greedy": ("checkpoint", {"beam": 1}),
    "beam": ("checkpoint", {"beam": 4, "no_repeat_ngram_size": 2}),
    "shallow": ("checkpoint", {"encoder_depth": 2, "decoder_depth": 1}),
    "drafted": ("checkpoint", {"beam": 1, "draft_depth": 1}),
    "confidence": ("checkpoint", {"exit_policy": "confidence", "exit_thresholds": 0.5}),
    "learned": ("halting_checkpoint", {"exit_policy": "learned"}),
    "latent": ("latent_checkpoint", {"target_lang": "ne"}),
}
CRITERIA = {
    "exact": "",
    "sampled": "--nxm-mode sampled --nxm-passes 2 --nxm-distill 0.5",
    "halting": "--criterion exit_oracle_loss --halting geometric",
    "latent": LATENT,
    "thoughts": "--criterion refinement_loss --recurrence lrt --thought-tokens 1",
    "soap": "--nxm-mode sampled --nxm-exits-per-token 2 --optimizer soap --mimetic-init",
}
FORMS = "--fp16", "--memory-efficient-fp16", "--amp", "--autocast bf16"


@pytest.mark.parametrize("name", MODELS)
def test_losses_and_gradients_are_the_cpus(name):
    criterion = (NxMCriterion if name in RESIDUALS else RefinementCriterion)(stub_task())
    found = []
    for device in "cpu", GPU:
        model = design_model(**MODELS[name]).to(device).train()
        sample = as_sample(Batch(*(part.to(device) for part in random_batch())))
        loss = criterion(model, {**sample, "update": 0})[0]
        found.append((loss, gradients(model, loss)))
    torch.testing.assert_close(*found, check_device=False, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("name", DECODINGS)
def test_translations_are_the_cpus(name, sources, request):
    fixture, options = DECODINGS[name]
    path = request.getfixturevalue(fixture)

    def decoded(device, precision="fp32"):
        translator = depthplug.load(path, device=device, precision=precision)
        return list(translator.stream(sources, max_len_b=30, warn=False, **options))

    expected = decoded("cpu")
    for ours, theirs in zip(decoded(GPU), expected, strict=True):
        assert (ours.symbols, ours.exits) == (theirs.symbols, theirs.exits)
        assert ours.log_probs == pytest.approx(theirs.log_probs, abs=1e-3)
    for precision in "fp16", "bf16", "int8":
        pairs = zip(decoded(GPU, precision), expected, strict=True)
        assert 0 < mean(abs(mean(a.log_probs) - mean(b.log_probs)) for a, b in pairs) < 0.05


@pytest.mark.parametrize("flags", ["--beam 1", "--beam 4", "--score-reference", "--beam 4 --fp16"])
def test_fairseq_generate_is_stock_fairseqs(data, stock_checkpoint, flags):
    ours, theirs = (
        fairseq_generate(data, stock_checkpoint, flags, "--task", task, device=GPU)
        for task in ("depth_translation", "translation")
    )
    same = [one[1] == other[1] for one, other in zip(ours, theirs, strict=True)]
    assert mean(same) >= (0.8 if "--fp16" in flags else 1)


@pytest.mark.parametrize(
    ("form", "criterion"),
    [one for one in product(FORMS, CRITERIA) if one != ("--memory-efficient-fp16", "soap")],
)
def test_narrow_formats_learn_and_decode_on_a_cpu(data, sources, tmp_path, caplog, form, criterion):
    flags = f"{OURS} {CRITERIA[criterion]} {form} --dropout 0.1 --max-update 12 --log-interval 4"
    with caplog.at_level(logging.INFO):
        path = fairseq_train(data, tmp_path, flags, "--fp16-init-scale 4", device=GPU)
    first, *_, last = (float(row["nll_loss"]) for row in logged(caplog, "train_inner"))
    assert last < first - 0.3
    assert float(logged(caplog, "valid")[0]["valid_nll_loss"]) < first
    found = depthplug.load(path, device="cpu").translate(sources[:2], max_len_b=3, warn=False)
    assert len(found) == 2


def test_a_resumed_run_equals_an_unbroken_one(data, tmp_path):
    flags = f"{OURS} {SGD} --nxm-mode sampled --dropout 0.1 --max-update"
    whole = fairseq_train(data, tmp_path / "whole", flags, "4", device=GPU)
    fairseq_train(data, tmp_path / "parts", flags, "2", device=GPU)
    parts = fairseq_train(data, tmp_path / "parts", flags, "4", device=GPU)
    torch.testing.assert_close(read_checkpoint(parts)["model"], read_checkpoint(whole)["model"])


def test_two_ranks_equal_update_freq_2(data, tmp_path):
    """With fairseq's default wrapper. Ranks that share a GPU cannot use NCCL."""
    backend = "nccl" if torch.cuda.device_count() > 1 else "gloo"
    flags = f"{OURS} {SGD} --max-update 3" + " --ddp-backend legacy_ddp" * (GPU == "cpu")
    launch = f"env MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()} WORLD_SIZE=2"
    command = BIN / "fairseq-train", data, GPU_TRAINING, flags, "--distributed-backend", backend
    paths = "--user-dir", ROOT / "depthplug", "--save-dir", tmp_path / "two"

    def of_rank(rank):
        place = f"RANK={rank} LOCAL_RANK={rank % max(torch.cuda.device_count(), 1)}"
        return arguments(launch, place, *command, *paths, "--distributed-world-size 2")

    run_ranks(of_rank, tmp_path / "log")
    one = fairseq_train(data, tmp_path / "one", flags, "--update-freq 2", device=GPU)
    two = tmp_path / "two/checkpoint_last.pt"
    torch.testing.assert_close(read_checkpoint(two)["model"], read_checkpoint(one)["model"])
