import math
import sys

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.logging import metrics

from depthplug import DepthplugError
from depthplug.criterions.nxm import NxMCriterion
from tests.helpers import as_sample, gradients, model_pair, random_batch, run_ranks, stub_task


def logged(criterion, model, sample):
    loss, sample_size, log = criterion(model, sample)
    with metrics.aggregate(new_root=True) as meters:
        criterion.reduce_metrics([log, log])
    return loss, sample_size, meters.get_smoothed_values()


@pytest.mark.parametrize("mode", ["exact", "sampled"])
@pytest.mark.parametrize("sentence_avg", [False, True])
def test_all_weight_on_full_depth_is_the_stock_criterion(mode, sentence_avg):
    (stock, ours), sample = model_pair(), as_sample(random_batch())
    ordinary = LabelSmoothedCrossEntropyCriterion(stub_task(), sentence_avg, 0.1)
    criterion = NxMCriterion(stub_task(), sentence_avg, 0.1, mode, "*+*=0,3+3=1")
    expected, found = (
        logged(ordinary, stock.train(), sample),
        logged(criterion, ours.train(), sample),
    )
    torch.testing.assert_close(found[:2], expected[:2])
    assert {key: found[2][key] for key in expected[2]} == pytest.approx(expected[2], rel=1e-3)
    torch.testing.assert_close(
        gradients(ours, found[0]), gradients(stock, expected[0]), atol=1e-3, rtol=1e-3
    )


def test_validation_is_exact_and_logs_every_cell():
    model, sample = model_pair()[1].eval(), as_sample(random_batch())
    criterion = NxMCriterion(stub_task(), False, 0.1, "sampled", "*+1=0")
    values = logged(criterion, model, sample)[2]
    ordinary = LabelSmoothedCrossEntropyCriterion(stub_task(), False, 0.1)
    cells = {
        (n, m): ordinary(model.at_depth(n, m), sample)[0].item() / sample["ntokens"] / math.log(2)
        for n in (1, 2, 3)
        for m in (1, 2, 3)
    }
    assert {(n, m): values[f"loss_{n}+{m}"] for n, m in cells} == pytest.approx(cells, abs=1e-3)
    assert values["full_loss"] == values["loss_3+3"]
    mean = sum(loss for (_, m), loss in cells.items() if m > 1) / 6
    assert values["loss"] == pytest.approx(mean, abs=1e-3)
    assert set(logged(criterion, model.train(), sample)[2]) == {
        "loss",
        "full_loss",
        "nll_loss",
        "ppl",
    }


@pytest.mark.usefixtures("warm")
def test_two_ranks_under_pytorchs_ddp_equal_one(tmp_path):
    module = [sys.executable, "-m", "tests.criterions.ddp_rank"]
    run_ranks(lambda rank: [*module, str(rank), str(tmp_path / "store")], tmp_path / "log")


def test_mistakes_are_refused():
    with pytest.raises(DepthplugError, match="--nxm-exits-per-token 2 needs --nxm-mode sampled"):
        NxMCriterion(stub_task(), nxm_exits_per_token=2)
    with pytest.raises(DepthplugError, match="--nxm-passes 2 needs --nxm-mode sampled"):
        NxMCriterion(stub_task(), nxm_passes=2)
    with pytest.raises(DepthplugError, match="--nxm-distill 2: must be from 0 to 1"):
        NxMCriterion(stub_task(), nxm_distill=2)
    untaught = NxMCriterion(stub_task(), nxm_weights="3+3=0", nxm_distill=0.5)
    with pytest.raises(DepthplugError, match="--nxm-distill needs a weight above 0"):
        untaught(model_pair()[1], as_sample(random_batch()))
    with pytest.raises(DepthplugError, match="nxm_loss needs --task depth_translation"):
        NxMCriterion(stub_task())(model_pair()[0], as_sample(random_batch()))
