"""A whole step with the kernels of training is the step without them."""

import copy

import pytest
import torch

from depthplug.kernels import build, native
from depthplug.kernels.training.ops import training_kernels
from depthplug.kernels.training.products import multiplies
from depthplug.losses.nxm import NxMLoss
from tests.helpers import exit_model, family_model, gradients, random_batch, small_model

WIDE = {"encoder_embed_dim": 32, "decoder_embed_dim": 32}
MODELS = {
    "pre-norm": lambda: small_model(**WIDE),
    "post-norm, GELU": lambda: small_model(
        **WIDE, encoder_normalize_before=False, decoder_normalize_before=False, activation_fn="gelu"
    ),
    "narrow heads, untied exits": lambda: exit_model(untied=True),
    "as T5": family_model,
}


def step(model):
    loss = NxMLoss([[1.0] * 3] * 3, 0.1, chunk_rows=7, distillation=0.3)
    total = loss.exact(*model.parts, random_batch(5)).loss
    return total, gradients(model, total)


def kinds_of_node(loss):
    seen, found = {loss.grad_fn}, [loss.grad_fn]
    for node in found:
        found += (new := {one for one, _ in node.next_functions if one} - seen)
        seen |= new
    return {one.name() for one in found}


@pytest.mark.parametrize("name", MODELS)
def test_the_loss_and_its_gradients(name, monkeypatch):
    model = MODELS[name]().train()
    with training_kernels():
        found = step(model)
    assert {"_ChainBackward", "_NormBackward"} <= kinds_of_node(found[0])
    assert ("_AttentionBackward" in kinds_of_node(found[0])) == ("narrow" not in name)
    monkeypatch.setattr(native, "library", lambda: None)
    torch.testing.assert_close(found, step(model), atol=2e-3, rtol=1e-3)


def test_bf16_is_no_further_from_fp32_than_pytorchs_is(monkeypatch):
    if not multiplies(torch.bfloat16, torch.ones(1)):
        pytest.skip("needs bf16 instructions")
    model = small_model(**WIDE).train()
    _, exact = step(model)

    def error():
        with training_kernels(), torch.autocast("cpu", torch.bfloat16):
            _, found = step(model)
        return sum((found[name] - one).square().sum() for name, one in exact.items())

    ours = error()
    monkeypatch.setattr(native, "library", lambda: None)
    assert 0 < ours < error()


def test_int16_is_closer_to_fp32_than_bf16_is(monkeypatch):
    if (library := native.load("avx2") if "avx2" in build.OWN_SETS else None) is None:
        pytest.skip("needs AVX2")
    model = small_model(**WIDE).train()
    _, exact = step(model)
    with torch.autocast("cpu", torch.bfloat16):
        _, by_bf16 = step(model)
    monkeypatch.setattr(native, "library", lambda: library)
    with training_kernels(in_integers=True):
        _, found = step(model)
    ours, theirs = (
        sum((some[name] - one).square().sum() for name, one in exact.items())
        for some in (found, by_bf16)
    )
    assert 1e-4 * theirs < ours < theirs


def test_checkpointing_repeats_the_dropout():
    plain, saving = (
        small_model(**WIDE, dropout=0.3, checkpoint_activations=one).train()
        for one in (False, True)
    )
    found = []
    for model in plain, saving:
        torch.manual_seed(1)
        with training_kernels():
            found.append(step(model))
    torch.testing.assert_close(*found)


def test_the_model_is_left_as_it_was():
    model = small_model(**WIDE).train()
    before = step(copy.deepcopy(model))
    with pytest.raises(ZeroDivisionError), training_kernels():
        raise ZeroDivisionError
    assert kinds_of_node(step(model)[0]) == kinds_of_node(before[0])
