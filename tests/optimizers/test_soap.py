"""`--optimizer soap`."""

import pytest
import torch

import depthplug
from depthplug.optimizers import soap
from tests.helpers import OURS, fairseq_train, read_checkpoint

SOAP = f"{OURS} --optimizer soap --mimetic-init --disable-validation"


def trained(weights, gradients, longest, other_rate=1):
    weights = [torch.nn.Parameter(one.clone()) for one in weights]
    settings = {"weight_decay": 0.1, "soap_max_side": longest, "soap_other_rate": other_rate}
    optimizer = soap.Soap(weights, lr=0.01, **settings)
    for some in gradients:
        for weight, gradient in zip(weights, some, strict=True):
            weight.grad = gradient
        optimizer.step()
    return weights


def drawn(*shapes):
    torch.manual_seed(0)
    first, *rest = ([torch.randn(one).double() for one in shapes] for _ in range(13))
    return first, rest


def test_without_axes_it_is_adamw():
    start, gradients = drawn((3, 5), (3, 5), (4,), (2, 2, 2))
    weights = [torch.nn.Parameter(one.clone()) for one in start]
    adam = torch.optim.AdamW(weights, 0.01, soap.BETAS, soap.EPSILON, 0.1)
    for some in gradients:
        for weight, gradient in zip(weights, some, strict=True):
            weight.grad = gradient
        adam.step()
    torch.testing.assert_close(trained(start, gradients, 0), weights)


def test_a_stack_is_updated_as_each_of_its_matrices_alone():
    start, gradients = drawn((4, 4), (4, 4))
    (alone,) = trained(start[1:], [some[1:] for some in gradients], 9)
    torch.testing.assert_close(trained(start, gradients, 9)[1], alone)


def test_unlike_adam_it_does_not_depend_on_the_axes_that_the_weights_are_written_in():
    """The first step has no axes yet, so it is made too small to matter."""
    (start,), gradients = drawn((4, 4))
    gradients[0][0] *= 1e-12
    left, right = torch.linalg.qr(torch.randn(2, 4, 4).double()).Q

    def gap(longest):
        (plain,) = trained([start], gradients, longest)
        turned = [[left @ one @ right] for (one,) in gradients]
        return (trained([left @ start @ right], turned, longest)[0] - left @ plain @ right).norm()

    assert gap(9) < 1e-3 * gap(0)


def test_a_weight_without_a_gradient_stays_finite():
    start, gradients = drawn((4, 4), (4, 4))
    found = trained(start, [[None, second] for _, second in gradients], 9)
    torch.testing.assert_close(found[0], start[0] * (1 - 0.001) ** 12)


@pytest.mark.parametrize("flags", ["", "--fp16 --fp16-init-scale 1"])
def test_tables_and_vectors_have_a_rate_of_their_own(data, tmp_path, flags):
    def weights(name, more):
        path = fairseq_train(data, tmp_path / name, SOAP, flags, more)
        assert depthplug.load(path).translate(["Hund"], max_len_b=2)
        return read_checkpoint(path)["model"]

    start, found = weights("start", "--lr 1e-30"), weights("found", "--soap-other-rate 0")
    moved = {name for name in start if (start[name] - found[name]).abs().max() > 1e-9}
    assert moved == {name for name, x in start.items() if x.dim() == 2 and ".layers." in name}


def test_a_resumed_run_is_the_unbroken_one(data, tmp_path):
    whole = fairseq_train(data, tmp_path / "whole", SOAP, "--max-update 6")
    for updates in 4, 6:
        parts = fairseq_train(data, tmp_path / "parts", SOAP, f"--max-update {updates}")
    torch.testing.assert_close(*(read_checkpoint(one)["model"] for one in (whole, parts)))
