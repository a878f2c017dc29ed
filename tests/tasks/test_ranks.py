"""Training is the same on any number of ranks, also when that number changes."""

import os
import signal
import sys

import pytest
import torch

from depthplug import DepthplugError
from depthplug.tasks.base import DepthTask
from tests.helpers import (
    BIN,
    LATENT,
    OURS,
    ROOT,
    TRAINING,
    arguments,
    fairseq_train,
    free_port,
    read_checkpoint,
    run_ranks,
)

SMALLEST = f"{OURS} --encoder-layers 1 --disable-validation"


def updates(path):
    return read_checkpoint(path)["optimizer_history"][-1]["num_updates"]


@pytest.mark.usefixtures("warm")
def test_ranks_draw_as_one_process_would_and_resume_each_other(data, tmp_path):
    """Gates, dropout and LayerDrop all draw. In mid-epoch, one rank hands on to two, and back."""
    flags = f"{OURS} {LATENT} --dropout 0.2 --encoder-layerdrop 0.3 --optimizer sgd --lr 0.1"
    flags += " --disable-validation --max-tokens 1500 --max-update"
    whole = fairseq_train(data, tmp_path / "whole", flags, "9 --update-freq 2")
    last = fairseq_train(data, tmp_path / "parts", flags, "4 --update-freq 2")
    command = BIN / "fairseq-train", data, TRAINING, flags, "6 --save-dir", tmp_path / "parts"
    two = (
        "--ddp-backend legacy_ddp --distributed-backend gloo --distributed-world-size 2 "
        f"--distributed-no-spawn --distributed-init-method tcp://127.0.0.1:{free_port()}"
    )
    plugin = "--user-dir", ROOT / "depthplug", "--distributed-rank"
    run_ranks(lambda rank: arguments(*command, two, *plugin, str(rank)), tmp_path / "log")
    assert read_checkpoint(last)["extra_state"]["train_iterator"]["epoch"] == 1
    fairseq_train(data, tmp_path / "parts", flags, "9 --update-freq 2")
    torch.testing.assert_close(*(read_checkpoint(one)["model"] for one in (last, whole)))


def test_each_sample_comes_once_however_the_limits_change(data, tmp_path, monkeypatch):
    seen, step = [], DepthTask.train_step

    def recording(task, sample, *args, **kwargs):
        seen.extend(sample["id"].tolist())
        return step(task, sample=sample, *args, **kwargs)  # noqa: B026

    monkeypatch.setattr(DepthTask, "train_step", recording)
    for tokens, end in (500, 15), (2000, 17), (2000, 18), (3000, 999):
        fairseq_train(
            data, tmp_path, SMALLEST, f"--max-tokens {tokens} --max-update {end} --max-epoch 2"
        )
    assert sorted(seen[:1500]) == sorted(seen[1500:]) == list(range(1500))


def test_a_finished_run_gets_no_further_update(data, tmp_path):
    for _ in range(2):
        assert updates(fairseq_train(data, tmp_path, SMALLEST)) == 2


def test_a_signal_to_fairseq_train_saves_and_is_no_success(data, tmp_path, monkeypatch):
    step = DepthTask.train_step

    def signalling(task, **kwargs):
        if kwargs["update_num"] == 2:
            os.kill(os.getpid(), signal.SIGUSR1)
        return step(task, **kwargs)

    monkeypatch.setattr(DepthTask, "train_step", signalling)
    monkeypatch.setattr(sys, "argv", ["fairseq-train"])
    monkeypatch.setattr("depthplug.compat.stopping._received", [])
    handlers = {
        one: signal.getsignal(one) for one in (signal.SIGUSR1, signal.SIGTERM, signal.SIGCHLD)
    }
    try:
        with pytest.raises(SystemExit, match=str(128 + signal.SIGUSR1)):
            fairseq_train(data, tmp_path, SMALLEST, "--max-update 9")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert updates(tmp_path / "checkpoint_last.pt") == 3


def test_continuing_once_checks_the_architecture(data, checkpoint, tmp_path):
    flags = OURS, "--encoder-attention-heads 4 --continue-once", checkpoint
    with pytest.raises(DepthplugError, match="--encoder-attention-heads 4"):
        fairseq_train(data, tmp_path, *flags)


def test_sharding_is_refused(data, tmp_path):
    with pytest.raises(DepthplugError, match="--ddp-backend fully_sharded is not supported"):
        fairseq_train(data, tmp_path, OURS, "--ddp-backend fully_sharded")
