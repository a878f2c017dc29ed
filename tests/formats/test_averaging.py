import shutil

import pytest
import torch
from fairseq_cli import train

import depthplug
from tests.helpers import OURS, STOCK, fairseq_generate, fairseq_train, read_checkpoint


@pytest.fixture(scope="module", params=[f"{OURS} --shared-layers decoder", STOCK])
def folder(request, data, tmp_path_factory):
    flags = "--max-update 4 --save-interval-updates 1 --keep-best-checkpoints 2"
    return fairseq_train(data, tmp_path_factory.mktemp("run"), request.param, flags).parent


def assert_is_mean(path, folder, updates):
    parts = [read_checkpoint(folder / f"checkpoint_1_{one}.pt")["model"] for one in updates]
    expected = {name: torch.stack([one[name] for one in parts]).mean(dim=0) for name in parts[0]}
    found = read_checkpoint(path)["model"]
    # Stock fairseq saves `_float_tensor` without ever giving it a value, so its sum may overflow.
    unset = {name: 0 for name in expected if name.endswith("._float_tensor")}
    assert found.keys() == expected.keys()
    torch.testing.assert_close(found | unset, expected | unset)


def test_the_last_count_once_each_and_the_mean_decodes_and_trains(folder, data, cli, tmp_path):
    out = folder / "checkpoint_mean.pt"
    for _ in range(2):  # The first average is no part of the second.
        cli("average --last 3", folder, "--out", out)
        assert_is_mean(out, folder, [2, 3, 4])
    assert out.stat().st_size < (folder / "checkpoint_last.pt").stat().st_size * 0.7
    assert len(depthplug.load(out, data=data).translate(["Der Hund."], max_len_b=3)) == 1
    assert len(fairseq_generate(data, out, "--max-len-b 2")) == 24
    fairseq_train(data, tmp_path, OURS, "--disable-validation --finetune-from-model", out)


@pytest.mark.parametrize(
    ("metric", "maximize", "expected"),
    [("loss", False, [1, 4]), ("loss", True, [2, 4]), ("bleu", False, [2, 4])],
)
def test_the_best_follow_the_runs_metric(folder, cli, tmp_path, metric, maximize, expected):
    for update, score in enumerate([1.0, 3.0, float("nan"), 2.0], 1):
        state = read_checkpoint(folder / f"checkpoint_1_{update}.pt")
        state["extra_state"]["val_loss"] = score
        state["cfg"]["checkpoint"]["maximize_best_checkpoint_metric"] = maximize
        state["cfg"]["checkpoint"]["best_checkpoint_metric"] = metric
        torch.save(state, tmp_path / f"checkpoint{update}.pt")
    cli("average --best 2", tmp_path, "--out", tmp_path / "mean.pt")
    assert_is_mean(tmp_path / "mean.pt", folder, expected)


def test_the_highest_bleu_is_kept_as_the_best(data, tmp_path, monkeypatch):
    scores = iter([10.0, 30.0, 20.0])
    monkeypatch.setattr(train, "validate", lambda *_: [next(scores)])
    flags = "--best-checkpoint-metric bleu --max-update 3 --save-interval-updates 1"
    fairseq_train(data, tmp_path, OURS, flags)
    assert read_checkpoint(tmp_path / "checkpoint_best.pt")["extra_state"]["val_loss"] == 30


def test_mistakes(folder, cli_error, tmp_path):
    last, out = (
        shutil.copy(folder / "checkpoint_last.pt", tmp_path / "last.pt"),
        tmp_path / "out.pt",
    )
    assert "holds 4 different checkpoints" in cli_error("average --last 5", folder, "--out", out)
    assert "add --last K or --best K" in cli_error("average", folder, "--out", out)
    assert "--best needs one folder" in cli_error("average --best 1", last, "--out", out)
    assert "would overwrite the input" in cli_error("average", last, "--out", last)
    state = read_checkpoint(last)
    model = state["cfg"]["model"]
    (model if isinstance(model, dict) else vars(model))["encoder_attention_heads"] = 4
    torch.save(state, other := tmp_path / "other.pt")
    assert "--encoder-attention-heads 4" in cli_error("average", other, last, "--out", out)
    other.write_bytes(last.read_bytes()[:5000])
    assert "cut off" in cli_error("average", other, last, "--out", out)
    assert not out.exists()


def test_designs_with_the_same_parameters_are_not_mixed(checkpoint, cli_error, tmp_path):
    state = read_checkpoint(checkpoint)
    for name in "lns", "post":
        state["cfg"]["model"]["residual"] = name
        torch.save(state, tmp_path / name)
    error = cli_error("average", tmp_path / "lns", tmp_path / "post", "--out", tmp_path / "mean")
    assert "has --residual lns, but" in error
