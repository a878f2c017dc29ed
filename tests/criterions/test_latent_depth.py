import math

import pytest
import torch
from fairseq.logging import metrics

from depthplug import DepthplugError
from depthplug.losses.latent import prior_kl
from depthplug.models.architecture import given_options, resolve
from tests.helpers import (
    PAD,
    as_sample,
    fixed_depth_loss,
    gated_model,
    latent_criterion,
    random_batch,
    small_model,
    stock_config,
)

LOGITS = [[2.0, -1.0, 0.5], [-0.5, 1.0, -2.0]]


def sample_of(pairs, update=10**6):
    return {**as_sample(random_batch()), "pairs": torch.tensor(pairs), "update": update}


def test_each_sentence_gets_its_own_pairs_layers():
    model, pairs = gated_model(100 * torch.tensor(LOGITS)).train(), [0, 1, 1, 0, 1]
    criterion = latent_criterion(gate_kl_weight=0, label_smoothing=0.1)
    loss = criterion(model, sample_of(pairs))[0]
    batch, expected = random_batch(), 0
    for row, pair in enumerate(pairs):
        view = model.for_pair(model.decoder.config.pairs[pair])
        expected += fixed_depth_loss(view, type(batch)(*(one[[row]] for one in batch)), None, None)
    sample = sample_of(pairs)
    starts = [model.for_pair(one).decoder.start_symbol for one in model.decoder.config.pairs]
    sample["net_input"]["prev_output_tokens"][:, 0] = torch.tensor(starts)[pairs]
    torch.testing.assert_close(criterion(model, sample)[0], expected)
    assert not torch.isclose(loss, expected)  # The language token counts too.


def test_the_loss_is_the_sum_of_its_logged_terms():
    model, sample = gated_model(LOGITS).train(), sample_of([0, 1, 1, 0, 1], update=8000)
    criterion = latent_criterion(gate_decoder_target=3, gate_depth_weight=0.4)
    loss, size, log = criterion(model, sample)
    with metrics.aggregate(new_root=True) as meters:
        criterion.reduce_metrics([log])
        shown = meters.get_smoothed_values()
    tokens = sample["target"].ne(PAD).sum(dim=1)
    shares = torch.stack([tokens[sample["pairs"] == pair].sum() for pair in (0, 1)]) / size
    kl = 2 * (prior_kl(torch.tensor(LOGITS), 0.5) @ shares).item()  # of both stacks
    depth = torch.tensor(LOGITS).sigmoid().sum().item() / 2
    assert size == tokens.sum()
    assert loss.item() == pytest.approx(log["ce_loss"] + size * (0.1 * kl + 0.2 * (3 - depth)))
    expected = {
        "loss": loss.item() / size / math.log(2),
        **{"gate_kl": kl, "gate_distance": 3 - depth, "kl_weight": 0.1, "depth_weight": 0.2},
        **{"expected_decoder": depth, "selected_decoder": 1.5, "expected_encoder": depth},
    }
    assert {key: shown[key] for key in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("prior", ["uniform", "aggregated"])
@pytest.mark.parametrize(("depth_weight", "reaches"), [(0, False), (0.1, True)])
def test_only_the_depth_term_reaches_another_pairs_logits(prior, depth_weight, reaches):
    model = gated_model(LOGITS).train()
    flags = {"gate_prior": prior, "gate_decoder_target": 3, "gate_depth_weight": depth_weight}
    latent_criterion(**flags)(model, sample_of([0] * 5))[0].backward()
    own, other = model.decoder.gates.weight.grad
    assert own.ne(0).all()
    assert other.ne(0).tolist() == [reaches] * 3


def test_gates_are_soft_and_then_hard():
    model, criterion, seen = gated_model(LOGITS).train(), latent_criterion(), []
    model.decoder.layers[0].register_forward_pre_hook(lambda _, args: seen.append(args[2].gates))
    for update in 500, 501:
        criterion(model, sample_of([0, 1, 0, 0, 0], update))
    assert [bool(one.eq(one.round()).all()) for one in seen] == [False, True]
    assert torch.equal(seen[0][0], seen[0][2])
    assert not torch.equal(seen[0][0], seen[0][1])


def test_validation_is_the_plain_loss_of_the_selected_layers():
    model, batch = gated_model(LOGITS[:1]), random_batch()
    loss = latent_criterion(label_smoothing=0.1, gate_decoder_target=3)(model, as_sample(batch))[0]
    torch.testing.assert_close(loss, fixed_depth_loss(model, batch, 2, 2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_it_takes_device_and_dtype_from_its_inputs(dtype):
    criterion, losses = latent_criterion(gate_prior="aggregated", gate_encoder_target=1), []
    for kind, default in (torch.float32, "cpu"), (dtype, "meta"):
        model, sample = gated_model(LOGITS).to(kind).train(), sample_of([0, 1, 1, 0, 1])
        with torch.device(default):
            losses.append(criterion(model, sample)[0])
            losses[-1].backward()
        assert all(one.grad.isfinite().all() for one in model.parameters())
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.03)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"gate_prior": "beta"}, "--gate-prior beta: must be uniform, aggregated, or between"),
        ({"gate_prior": "1"}, "--gate-prior 1: must be"),
        ({"gate_temperature": 0}, "--gate-temperature 0: must be above 0"),
        ({"gate_kl_weight": -1}, "--gate-kl-weight -1: must be 0 or more"),
        ({"gate_soft_updates": -1}, "--gate-soft-updates -1"),
        ({"gate_decoder_target": 4}, "--gate-decoder-target 4: must be from 1 to 3"),
        ({"gate_encoder_target": 2}, "encoder-target 2 needs --latent-layers encoder or both"),
        ({"gate_encoder_target": 0}, "encoder-target 0 needs --latent-layers"),
    ],
)
def test_bad_flags(flags, message):
    with pytest.raises(DepthplugError, match=message):
        latent_criterion(**flags)(gated_model(latent_layers="decoder"), as_sample(random_batch()))


def test_it_needs_gates_and_the_number_of_the_update():
    with pytest.raises(DepthplugError, match="latent_depth_loss needs --latent-layers"):
        latent_criterion()(small_model(), as_sample(random_batch()))
    with pytest.raises(DepthplugError, match="needs a --task that starts with depth_"):
        latent_criterion()(gated_model().train(), as_sample(random_batch()))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("residual", "post"),
        ("halting", "geometric"),
        ("exit_untied", True),
        ("decoder_layerdrop", 0.1),
    ],
)
def test_what_gates_cannot_be_combined_with(option, value):
    config = stock_config(arch="depth_transformer", latent_layers="decoder", **{option: value})
    with pytest.raises(
        DepthplugError, match=f"(?=.*--latent-layers)(?=.*--{option.replace('_', '-')})"
    ):
        resolve(*given_options(config, trained=False))
