import math

import pytest
import torch

from depthplug.losses.latent import Schedule, expected_depth, gate_terms, prior_kl, selected_depth

PAIRS = torch.tensor([[0.9, 0.2, 0.7], [0.5, 0.6, 0.1]], dtype=torch.float64).logit()


@pytest.mark.parametrize(
    ("posterior", "prior", "expected"), [(0.5, 0.5, 0), (0.8, 0.5, 0.192745), (0.5, 0.75, 0.143841)]
)
def test_kl(posterior, prior, expected):
    logits = torch.full((1, 3), posterior).logit()
    assert prior_kl(logits, prior).item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("prior", [0.5, None])
def test_kl_stays_finite_at_extremes(prior):
    logits = torch.tensor([[100.0, -100.0, 100.0], [100.0, -100.0, -100.0]], requires_grad=True)
    kl = prior_kl(logits, prior)
    assert kl.tolist() == pytest.approx([math.log(2) / (1 if prior else 3)] * 2)
    assert torch.autograd.grad(kl.sum(), logits)[0].isfinite().all()


def test_two_pairs():
    assert expected_depth(PAIRS).item() == pytest.approx(0.7 + 0.4 + 0.4)
    assert selected_depth(PAIRS).item() == 1.5
    assert prior_kl(PAIRS, None).tolist() == pytest.approx([0.130542, 0.131520], abs=1e-6)
    assert prior_kl(PAIRS[:1], None).item() == pytest.approx(0, abs=1e-12)
    kl, distance = gate_terms(PAIRS, torch.tensor([3, 1]), None, 2)
    assert kl.item() == pytest.approx(0.75 * 0.130542 + 0.25 * 0.131520, abs=1e-6)
    assert distance.item() == pytest.approx(0.5)
    assert gate_terms(PAIRS, torch.tensor([3, 1]), None, None).distance == 0


def test_the_schedule():
    schedule = Schedule(500, 5000, 0.1, 0.1)
    expected = {0: (0, 0), 500: (0, 0), 3000: (0.05, 0), 8000: (0.1, 0.05), 10_500: (0.1, 0.1)}
    for update, weights in {**expected, 10**6: (0.1, 0.1)}.items():
        assert schedule.weights(update) == pytest.approx(weights)
    assert (schedule.is_hard(500), schedule.is_hard(501)) == (False, True)
    assert [Schedule(2, 0, 1, 3).weights(update) for update in (2, 3)] == [(0, 0), (1, 3)]
