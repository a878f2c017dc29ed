from argparse import Namespace

import pytest
import torch

from depthplug import DepthplugError
from depthplug.losses.adaptive import AdaptiveLoss, gradient_factors, scaled_exits
from depthplug.losses.cell_weights import parse_cell_weights, parse_exit_weights
from depthplug.losses.nxm import NxMLoss
from depthplug.losses.oracles import best_exit, sequence_oracle, smooth, token_oracle
from depthplug.nn.halting import HALTING, GeometricHalting, geometric_log_probs
from depthplug.nn.ops import ops
from tests.helpers import (
    PAD,
    assert_same_loss,
    exit_model,
    fixed_depth_loss,
    gradients,
    logits,
    random_batch,
)

EVEN = [1 / 3] * 3


def aligned(model, batch, weights=EVEN, **options):
    loss = AdaptiveLoss(weights=weights, smoothing=0.1, **options)
    return loss.aligned(model.decoder, model.encoder(batch.src_tokens), batch)


def mixed(model, batch, paths, **options):
    loss = AdaptiveLoss(weights=EVEN, smoothing=0.1, **options)
    return loss.mixed(model.decoder, model.encoder(batch.src_tokens), batch, paths)


@pytest.mark.parametrize("untied", [False, True])
def test_aligned_without_exit_loss_is_nxm_on_the_full_encoder(untied):
    model, batch = exit_model("geometric", untied).double(), random_batch()
    ours = aligned(model, batch, parse_exit_weights("1,0,3", 3), alpha=0).loss
    nxm = NxMLoss(parse_cell_weights("*+*=0,3+1=1,3+3=3", 3, 3), smoothing=0.1)
    assert_same_loss(model, ours, nxm.exact(model.encoder, model.decoder, batch).loss)
    expected = (fixed_depth_loss(model, batch, 3, 1) + 3 * fixed_depth_loss(model, batch, 3, 3)) / 4
    assert_same_loss(model, aligned(model, batch, [0.25, 0, 0.75], alpha=0).loss, expected)


def test_sampled_nxm_uses_each_exits_own_classifier():
    model, batch = exit_model(untied=True).double(), random_batch()
    loss = NxMLoss(parse_cell_weights("*+*=0,2+1=1,2+2=1", 3, 3), smoothing=0.1)
    expected = sum(fixed_depth_loss(model, batch, 2, m) for m in (1, 2)) / 2
    assert_same_loss(model, loss.sampled(model.encoder, model.decoder, batch).loss, expected)


@pytest.mark.parametrize("untied", [False, True])
@pytest.mark.parametrize("depths", [[1], [3], [2, 3]])
def test_paths_that_keep_to_one_exit_give_the_fixed_depth_losses(untied, depths):
    model, batch = exit_model(untied=untied).double(), random_batch()
    paths = torch.stack([torch.full_like(batch.target, depth) for depth in depths])
    expected = sum(fixed_depth_loss(model, batch, 3, depth) for depth in depths) / len(depths)
    assert_same_loss(model, mixed(model, batch, paths).loss, expected)


def test_the_geometric_distribution_and_where_it_exits():
    chi = torch.tensor([0.2, 0.5, 0.75])
    log_q = geometric_log_probs(chi.logit())
    assert log_q.exp().tolist() == pytest.approx([0.2, 0.4, 0.3, 0.1])
    assert -log_q[2].item() == pytest.approx(1.203973, abs=1e-6)
    linear, exits = torch.nn.Linear(1, 1), torch.full((3, 1, 1), 4.0)
    linear.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    assert ops().halt(exits, 2, chi.logit().view(3, 1, 1), linear, 0.5).flatten().tolist() == [
        4,
        4,
        2,
    ]


def test_the_logged_geometric_exit_is_the_first_above_a_half():
    torch.manual_seed(0)
    chi = torch.randn(200, 3)
    expected = torch.cat([chi > 0, torch.ones(200, 1)], dim=1).argmax(dim=1) + 1
    assert GeometricHalting(1, 1, 4).choose(geometric_log_probs(chi)).equal(expected)


@pytest.mark.parametrize(("penalty", "expected"), [(0, 3), (0.5, 2), (2, 1)])
def test_the_sequence_oracle(penalty, expected):
    scores = torch.tensor([[[-4, -1, -3], [-2, -3, -0.5]]])
    assert sequence_oracle(scores, penalty).tolist() == [[expected]]


def test_the_token_oracle():
    correct = torch.ones(3, 3).triu()[None]
    assert smooth(correct, 1)[0, :, 2].tolist() == pytest.approx([1.3862, 1.7358, 1.3862], abs=1e-4)
    found = [token_oracle(correct, p, s)[0].tolist() for p in (0.1, 1.5) for s in (0, 1)]
    assert found == [[1, 2, 3], [2, 3, 3], [1, 1, 1], [1, 1, 1]]
    assert best_exit(torch.tensor([0.0, 0, 0, 0, 0, 1]), 0.2) == 1


@pytest.mark.parametrize("kind", HALTING)
@pytest.mark.parametrize("oracle", ["likelihood", "correctness"])
def test_the_exit_loss_is_that_of_each_sentence_alone_however_it_is_padded(kind, oracle):
    model, batch = exit_model(kind).double(), random_batch()
    with torch.no_grad():  # so that some tokens are correct at some exits
        guesses = logits(model.at_depth(3, 2), batch).argmax(dim=1)
        batch.target[batch.target.ne(PAD)] = guesses.masked_fill(guesses == PAD, 5)
    sigma = 0 if kind == "sequence" else 2
    expected, targets = 0, set()
    for source_row, inputs, target in zip(*batch, strict=True):
        source = model.encoder(source_row[source_row != PAD][None])
        gold = target[target != PAD]
        states = model.decoder.decode(inputs[None, : len(gold)], source, [1, 2, 3])
        log_p = model.decoder.classify(torch.cat(states)).log_softmax(dim=2).detach()
        scores = (
            log_p[:, range(len(gold)), gold] if oracle == "likelihood" else log_p.argmax(2) == gold
        )
        scores = scores.t()[None].double()
        best = sequence_oracle(scores, 0.1) if kind == "sequence" else token_oracle(scores, 0.1, 2)
        expected -= (
            model.decoder.halting.log_probs(states, source).gather(2, best[..., None] - 1).sum()
        )
        targets.update(best[0].tolist())
    assert targets != {1}

    wider = type(batch)(*(torch.nn.functional.pad(one, (2, 3), value=PAD) for one in batch))
    options = {"oracle": oracle, "sigma": sigma, "alpha": 0.5}
    total = sum(fixed_depth_loss(model, batch, 3, m) for m in (1, 2, 3)) / 3 + 0.5 * expected
    found = [aligned(model, one, **options) for one in (batch, wider)]
    assert_same_loss(model, found[1].loss, total)
    torch.testing.assert_close(found[0].halting, found[1].halting)
    paths = torch.ones_like(batch.target)[None]
    torch.testing.assert_close(mixed(model, batch, paths, **options).halting, found[0].halting)


@pytest.mark.parametrize(("gamma", "expected"), [(None, [3, 2, 1]), (2, [5.5, 3, 1])])
def test_gradient_scaling_on_scalar_layers(gamma, expected):
    theta = torch.tensor([0.3, 0.5, 0.7], requires_grad=True)
    decoder = Namespace(
        start=lambda *_: (torch.tensor(0.0), None),
        run=lambda state, _, depth, start: state + theta[depth - 1],
        read_exit=lambda state, _: state,
        residual=Namespace(combine=lambda function, state: function(state)),
    )
    factors = gradient_factors(gamma, 3)
    assert factors == ([4, 2, 1] if gamma else [1, 1, 1])
    exits = torch.stack(scaled_exits(decoder, None, None, factors))
    assert exits.equal(theta.cumsum(dim=0))
    assert torch.autograd.grad(exits, theta, torch.tensor(factors))[0].tolist() == expected


def test_gradient_scaling_keeps_the_loss_and_scales_each_exits_classifier():
    model, batch = exit_model(untied=True).double(), random_batch()
    plain, scaled = (aligned(model, batch, gamma=gamma).loss for gamma in (None, 2))
    torch.testing.assert_close(scaled, plain)
    plain, scaled = gradients(model, plain), gradients(model, scaled)
    for name, factor in ("exit_projections.0", 4), ("exit_projections.1", 2), ("layers.2.fc1", 1):
        key = f"decoder.{name}.weight"
        torch.testing.assert_close(scaled[key], factor * plain[key])


def test_exit_weights():
    assert parse_exit_weights("n", 3) == pytest.approx([1 / 6, 2 / 6, 3 / 6])
    assert parse_exit_weights("n^-1", 2) == pytest.approx([2 / 3, 1 / 3])
    assert parse_exit_weights(None, 2) == [0.5, 0.5]
    for rule in "1,2", "0,0,0", "1,-1,1", "n^x", "1,nan,1", "n^1e9":
        with pytest.raises(DepthplugError, match=r"--exit-weights .*: must be 3 numbers"):
            parse_exit_weights(rule, 3)
