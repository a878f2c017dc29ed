"""Our tasks update the weights as fairseq's own Adam does."""

import copy
from argparse import Namespace

import pytest
import torch
from fairseq.optim.adam import FairseqAdam

from depthplug.criterions.nxm import NxMCriterion
from depthplug.kernels import graphs, native
from depthplug.optimizers import updating
from depthplug.optimizers.adam import FusedAdam
from tests.devices import Tape, Waits
from tests.helpers import (
    OURS,
    as_sample,
    design_model,
    fairseq_train,
    random_batch,
    read_checkpoint,
    small_model,
    stub_task,
)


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


@pytest.mark.parametrize(
    "flags", ["", "--fp16 --fp16-init-scale 1 --fp16-no-flatten-grads", "--optimizer soap"]
)
def test_weight_decay_leaves_the_static_routes_alone(data, tmp_path, flags):
    """One update, which would halve them."""
    flags += " --residual hc --lr 1e-3 --max-update 1 --disable-validation --weight-decay"
    plain, decayed = (
        read_checkpoint(fairseq_train(data, tmp_path / one, OURS, flags, one))["model"]
        for one in ("0", "500")
    )
    kept = {
        x for x in plain if torch.allclose(plain[x], decayed[x], atol=2e-3) and plain[x].max() > 0.1
    }
    static = {name for name in plain if name.endswith(".static")}
    assert len(static) == 15
    assert kept == {*static, "encoder.version", "decoder.version"}


def test_a_flat_copy_of_all_weights_spares_the_same_places():
    """That is what --fp16 gives the optimiser on a GPU."""
    model = design_model("hc")
    flat = torch.nn.utils.parameters_to_vector(model.parameters()).detach().requires_grad_()
    flat.grad, before = torch.zeros_like(flat), copy.deepcopy(model.state_dict())
    updating.speed_up(optimizer := adam_for([flat], fused=False), model)
    optimizer.step()
    torch.nn.utils.vector_to_parameters(flat, model.parameters())
    for name, one in model.named_parameters():
        torch.testing.assert_close(one, before[name] * (1 if name.endswith("static") else 0.999))


def adam_for(weights, fused=True):
    flags = {"adam_betas": "(0.9, 0.98)", "adam_eps": 1e-3, "weight_decay": 0.1, "lr": [0.01]}
    optimizer = FairseqAdam(Namespace(**flags, fp16_adam_stats=False), weights)
    if fused:
        FusedAdam.replace_step_of(optimizer)
    return optimizer


def test_weights_that_miss_updates_keep_their_own_count():
    found = []
    for fused in False, True:
        torch.manual_seed(0)
        optimizer = adam_for(weights := [torch.randn(3, requires_grad=True) for _ in "abc"], fused)
        for number, moving in enumerate([(0, 1), (0, 1, 2), (1,), (0, 2), (0, 1, 2)]):
            for place, weight in enumerate(weights):
                weight.grad = torch.randn(3) if place in moving else None
            optimizer.param_groups[0]["lr"] = 0.01 * (number + 1)
            optimizer.step()
            if number == 2:
                optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        found.append((weights, optimizer.state_dict()["state"]))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    "flags",
    [
        {"nxm_mode": "exact"},
        {"nxm_mode": "sampled"},
        {"nxm_mode": "sampled", "nxm_exits_per_token": 1, "nxm_passes": 2, "nxm_distill": 0.5},
    ],
)
def test_a_captured_update_serves_other_batches_and_rates_and_never_waits(monkeypatch, flags):
    monkeypatch.setattr(native, "library", lambda: None)
    monkeypatch.setattr(graphs, "is_gpu", lambda _: True)
    batches, found = [random_batch(12, seed=seed) for seed in range(4)], []
    assert len({int(one.target.ne(1).sum()) for one in batches}) > 2
    for is_captured in False, True:
        model, criterion = small_model().train(), NxMCriterion(stub_task(), **flags)
        optimizer, tape = adam_for(list(model.parameters())), Tape()
        sample = as_sample(inputs := copy.deepcopy(batches[0]))

        def update(model=model, criterion=criterion, optimizer=optimizer, sample=sample):
            optimizer.zero_grad()
            criterion(model, sample)[0].backward()
            updating._multiply(optimizer, 1 / sample["target"].ne(1).sum())
            norm = updating._clip(optimizer, 0.1)
            optimizer.step()
            return norm

        for number, batch in enumerate(batches):
            torch.manual_seed(number)
            optimizer.set_lr(0.01 * (number + 1))
            torch._foreach_copy_(list(inputs), list(batch))
            if not (is_captured and number):
                with Waits() as waits:
                    update()
                assert waits.count == 0
            elif tape.calls:
                tape.replay()
            else:
                with tape:
                    update()
        found.append((model.state_dict(), optimizer.state_dict()["state"]))
    torch.testing.assert_close(*found)
    assert {one["step"] for one in found[1][1].values()} == {4}
