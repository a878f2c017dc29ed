import pytest
import torch

from depthplug import DepthplugError
from depthplug.criterions.exit_oracle import ExitOracleCriterion
from depthplug.criterions.nxm import NxMCriterion
from tests.criterions.test_nxm import logged
from tests.helpers import as_sample, exit_model, random_batch, record_rows, stub_task


def test_validation_is_aligned_and_logs_what_nxm_does_of_the_full_encoder():
    model, sample = exit_model(untied=True), as_sample(random_batch())
    ours = logged(ExitOracleCriterion(stub_task(), False, 0.1, "mixed"), model, sample)[2]
    nxm = logged(NxMCriterion(stub_task(), False, 0.1, nxm_weights="1+*=0,2+*=0"), model, sample)[2]
    expected = {key: value for key, value in nxm.items() if key[:6] not in ("loss_1", "loss_2")}
    assert dict(ours) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("halting", "passes"), [(None, 4), ("geometric", 5)])
def test_mixed_training_makes_a_pass_for_each_path(halting, passes):
    model = exit_model(halting).train()
    calls = record_rows(model.decoder.layers)
    ExitOracleCriterion(stub_task(), exit_mode="mixed", exit_paths=4)(
        model, as_sample(random_batch())
    )
    assert [len(one) for one in calls] == [passes] * 3


def test_the_log_shows_the_halting_classifier():
    model, sample = exit_model("multinomial"), as_sample(random_batch())
    options = {"exit_oracle": "likelihood", "exit_lambda": 1000}
    without, values = (
        logged(ExitOracleCriterion(stub_task(), exit_alpha=alpha, **options), model, sample)[2]
        for alpha in (0, 2)
    )
    assert values["loss"] == pytest.approx(without["loss"] + 2 * values["exit_loss"], abs=3e-3)
    assert values["oracle_exit"] == 1 < values["average_exit"] < 3


def test_a_frozen_model_has_no_dropout_and_no_gradient():
    model, sample = exit_model("geometric", dropout=0.5), as_sample(random_batch())
    criterion = ExitOracleCriterion(stub_task())
    expected = criterion(model, sample)[0]
    model.freeze_all_but("halting")
    loss = criterion(model.train(), sample)[0]
    torch.testing.assert_close(loss, expected)
    loss.backward()
    trained = [name for name, one in model.named_parameters() if one.grad is not None]
    assert trained == ["decoder.halting.linear.weight", "decoder.halting.linear.bias"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exit_paths": 3}, "--exit-paths 3 needs --exit-mode mixed"),
        ({"exit_mode": "mixed", "exit_paths": 0}, "--exit-paths 0: must be a whole number"),
        ({"exit_mode": "mixed", "exit_weights": "n"}, "--exit-weights n needs --exit-mode aligned"),
        ({"exit_mode": "mixed", "exit_weights": "none"}, "--exit-weights none needs"),
        ({"exit_gradient_scale": 0}, "--exit-gradient-scale 0: must be above 0"),
        ({"exit_lambda": -1}, "--exit-lambda -1: must be 0 or more"),
        ({"exit_alpha": 1}, "--exit-alpha 1 needs --halting"),
        ({"exit_sigma": 1}, "--exit-sigma 1 needs --halting multinomial or geometric"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(DepthplugError, match=message):
        ExitOracleCriterion(stub_task(), **options)(exit_model(), as_sample(random_batch()))
