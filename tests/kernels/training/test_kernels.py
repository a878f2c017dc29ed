"""Each kernel of training against PyTorch, with every instruction set of this processor."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from depthplug.kernels import build, native
from depthplug.kernels.training import attention, products, rows


@pytest.fixture(params=build.OWN_SETS, autouse=True)
def instructions(request, monkeypatch):
    if (library := native.load(request.param)) is None:
        pytest.skip(f"this processor lacks {request.param}")
    monkeypatch.setattr(native, "library", lambda: library)
    torch.manual_seed(0)


def assert_same(found, expected, inputs, **tolerances):
    """With their gradients."""
    tolerances, pull = {"atol": 2e-5, "rtol": 1e-4, **tolerances}, torch.randn_like(expected)
    torch.testing.assert_close(found, expected, **tolerances)
    gradients = (torch.autograd.grad(one, inputs, pull) for one in (found, expected))
    torch.testing.assert_close(*gradients, **tolerances)


SIZES = st.sampled_from([1, 5, 16, 33, 97, 200, 530, 1100])


@settings(max_examples=30)
@given(SIZES, SIZES, SIZES, st.lists(st.booleans(), min_size=5, max_size=5), st.integers(1, 4))
def test_a_product(count, outputs, inputs, choices, threads):
    turned, turned_right, narrow, adds, relu = choices
    left = torch.randn(inputs, count).t() if turned else torch.randn(count, inputs)
    right = torch.randn(inputs, outputs).t() if turned_right else torch.randn(outputs, inputs)
    dtype = torch.bfloat16 if narrow and products.multiplies(torch.bfloat16, left) else left.dtype
    left, right = (one.to(dtype).float() for one in (left, right))  # Rounding is tested below.
    start, gate, bias = *torch.randn(2, count, outputs), torch.randn(outputs)
    expected = left.double() @ right.double().t() + bias + start * adds
    expected = (expected.relu() if relu else expected) * gate.gt(0)
    sums, before = torch.zeros(count) if turned else None, torch.get_num_threads()
    options = {"adds": adds, "bias": bias, "relu": relu, "gate": gate, "sums": sums}
    torch.set_num_threads(threads)
    try:
        found = products.product(left, right, dtype, out=start, **options)
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(found, expected.float(), atol=3e-4, rtol=1e-5)
    if turned:
        torch.testing.assert_close(sums, left.sum(dim=1), atol=3e-4, rtol=1e-5)


@settings(max_examples=30)
@given(SIZES, SIZES, SIZES, st.lists(st.booleans(), min_size=2, max_size=2))
def test_int16_rounds_each_line_by_its_own_largest_entry(count, outputs, inputs, turned):
    if not products.has_fast_integers(torch.device("cpu")):
        pytest.skip("needs the kernels of AVX2")
    sizes = [10 ** (torch.randn(one, 1) * 3) for one in (count, outputs)]
    left, right = (torch.randn(len(one), inputs) * one for one in sizes)
    given = (
        x.t().contiguous().t() if turn else x for x, turn in zip((left, right), turned, strict=True)
    )
    error = products.product(*given, torch.int16) - left.double() @ right.double().t()
    assert (error / (sizes[0] * sizes[1].t())).abs().max() < 0.01 * inputs**0.5


def test_int16_never_overflows_and_keeps_what_is_not_finite():
    if not products.has_fast_integers(torch.device("cpu")):
        pytest.skip("needs the kernels of AVX2")
    left = torch.ones(5, 1100) * torch.tensor([1, 1, 1, -3, 0])[:, None]
    left[:2, 700] = torch.tensor([torch.nan, -torch.inf])
    for one in left, left.t().contiguous().t():
        found = products.product(one, torch.ones(1, 1100), torch.int16)[:, 0]
        assert not found[:2].isfinite().any()
        torch.testing.assert_close(found[2:], torch.tensor([1100.0, -3300, 0]))


def test_bf16_is_rounded_to_the_nearest_and_keeps_what_is_not_finite():
    if not products.multiplies(torch.bfloat16, values := torch.randn(500, 1)):
        pytest.skip("needs bf16 instructions")
    values[:3, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    found = products.product(values, torch.ones(1, 1), torch.bfloat16)
    torch.testing.assert_close(found, values.bfloat16().float(), atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("trained", [range(4), [0], [1], [2, 3]])
def test_two_layers(trained):
    tensors = [torch.randn(3, 7, 20), torch.randn(37, 20), torch.randn(37), torch.randn(9, 37) / 9]
    inputs = [tensors[place].requires_grad_() for place in trained]
    expected = F.linear(F.linear(*tensors[:3]).relu(), tensors[3])
    assert_same(products.chain(*tensors, None), expected, inputs)


@pytest.mark.parametrize(("time", "slots", "width"), [(1, 1, 16), (13, 13, 32), (9, 35, 48)])
@pytest.mark.parametrize("mask_shape", [None, (3, 1, 1), (1, 2, -1)])
def test_attention(time, slots, width, mask_shape):
    counts = [(time, 3)] if time == slots else [(time, 1), (slots, 2)]
    inputs = [torch.randn(3, *one, 2, width, requires_grad=True) for one in counts]
    parts, mask = [one.movedim(1, 3) for one in inputs], None
    if mask_shape:
        mask = torch.randn(*(time if one < 0 else one for one in mask_shape), slots)
        mask[..., 1:].masked_fill_(mask[..., 1:] < 0, -torch.inf)
    each = (one for part in parts for one in part.unbind(1))
    expected = F.scaled_dot_product_attention(*each, mask).transpose(1, 2).flatten(2)
    assert_same(attention.attend(mask, *parts), expected, inputs)


@pytest.mark.parametrize("kind", [torch.nn.LayerNorm, torch.nn.RMSNorm])
@pytest.mark.parametrize("width", [3, 128, 150])
def test_a_norm(kind, width):
    norm, states = kind(width, eps=1e-5), (torch.randn(4, 40, width) * 3 + 1).requires_grad_()
    for one in norm.parameters():
        torch.nn.init.normal_(one)
    found = rows.normalise(states, norm.weight, getattr(norm, "bias", None), norm.eps)
    assert "_Norm" in found.grad_fn.name()
    assert_same(found, norm(states), [states, *norm.parameters()], atol=2e-4)


def test_dropout_is_unbiased_independent_and_follows_the_seed():
    ones = torch.ones(999, 257, requires_grad=True)
    first, second = (rows.drop(ones, 0.3) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)
    assert first.mean().item() == pytest.approx(1, abs=0.005)
    for a, b in (first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]):
        assert (a * b).mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(*torch.autograd.grad(first.sum(), ones), first)
    torch.manual_seed(0)
    assert torch.equal(rows.drop(ones, 0.3), first)


@pytest.mark.parametrize("types", [2, 16, 1001])
def test_the_cross_entropy(types):
    logits, targets = (
        (torch.randn(50, types) * 20 - 90).requires_grad_(),
        torch.randint(types, (50,)),
    )
    smoothed, plain = (
        F.cross_entropy(logits, targets, reduction="none", label_smoothing=one) for one in (0.1, 0)
    )
    terms = rows.cross_entropy(gradient := logits.detach().clone(), targets, 0.9, 0.1 / types)
    expected = torch.stack([smoothed, plain, logits.argmax(dim=1) == targets])
    torch.testing.assert_close(terms, expected, atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(gradient, *torch.autograd.grad(smoothed.sum(), logits))
    with pytest.raises(IndexError):
        rows.cross_entropy(gradient, targets + types, 0.9, 0)
