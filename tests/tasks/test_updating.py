"""Our tasks update the weights as fairseq's own Adam does."""

import pytest
import torch

from depthplug.tasks import updating
from tests.helpers import OURS, fairseq_train, read_checkpoint


@pytest.mark.parametrize("flags", ["--clip-norm 0.1 --weight-decay 0.1", "--clip-norm 100"])
def test_the_weights_and_the_stored_state_are_fairseqs(data, tmp_path, monkeypatch, flags):
    """With so large an epsilon, its place matters, and rounding does not."""
    flags += " --adam-eps 1e-3 --max-update 3 --disable-validation"
    calls, fused = [], torch._fused_adamw_
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *a, **k: calls.append(fused(*a, **k)))
    ours = read_checkpoint(fairseq_train(data, tmp_path / "ours", OURS, flags))
    monkeypatch.setattr(updating, "FairseqAdam", None)
    stock = read_checkpoint(fairseq_train(data, tmp_path / "stock", OURS, flags))
    assert len(calls) == 3
    torch.testing.assert_close(ours["model"], stock["model"])
    torch.testing.assert_close(*(one["last_optimizer_state"]["state"] for one in (ours, stock)))
    assert ours["optimizer_history"] == stock["optimizer_history"]
