"""The C kernels against PyTorch's, and doing without them."""

import logging

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import depthplug
from depthplug.kernels import build, native
from depthplug.kernels.int8 import Int8Matrix

pytestmark = pytest.mark.skipif(build.library() is None, reason="needs AVX2 and a C compiler")
SIZES = {"rows": st.integers(0, 40), "outputs": st.integers(1, 200), "inputs": st.integers(1, 150)}


@pytest.fixture(autouse=True, scope="module")
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@given(**SIZES)
def test_fp32_products_of_any_size(rows, outputs, inputs):
    torch.manual_seed(0)
    weight, bias = torch.randn(outputs, inputs), torch.randn(outputs)
    states = torch.randn(inputs, rows).t()
    found = native.Product(weight, None, bias)(states)
    torch.testing.assert_close(found, F.linear(states, weight, bias), atol=1e-4, rtol=1e-5)


@given(**SIZES)
def test_int8_products_are_exact_where_nothing_is_rounded(rows, outputs, inputs):
    torch.manual_seed(0)
    values, scales, bias = Int8Matrix.of(torch.randn(outputs, inputs), torch.randn(outputs))
    states = torch.randint(-1, 2, (rows, inputs)) * torch.rand(rows, 1)
    expected = F.linear(states, values * scales[:, None], bias)
    found = native.Product(values, scales, bias)(states)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-5)


def test_more_rows_than_the_cache_holds():
    weight, states = torch.randn(70, 1024), torch.randn(301, 1024)
    found = native.Product(weight, None, None)(states)
    torch.testing.assert_close(found, F.linear(states, weight), atol=1e-3, rtol=1e-5)


def test_a_nan_spoils_its_own_row_alone():
    states = torch.randn(3, 40)
    states[1, 17] = torch.nan
    found = native.Product(*Int8Matrix.of(torch.randn(5, 40), None))(states)
    assert found.isnan().sum(dim=1).tolist() == [0, 5, 0]


def test_states_of_another_width_never_reach_c():
    with pytest.raises(RuntimeError, match="expected 8 features"):
        native.Product(torch.ones(4, 8), None, None)(torch.ones(2, 7))


@given(
    sentences=st.integers(1, 4),
    time=st.integers(1, 5),
    slots=st.integers(1, 70),
    width=st.sampled_from([16, 32, 64, 128]),
    shared=st.tuples(st.booleans(), st.booleans()),
)
def test_attention(sentences, time, slots, width, shared):
    torch.manual_seed(0)
    queries = 3 * torch.randn(sentences, time, 3, width).transpose(1, 2)
    keys, values = torch.randn(sentences, 2, 3, slots + 5, width)[:, :, :, :slots].unbind(1)
    mask = torch.randn(1 if shared[0] else sentences, 1, 1 if shared[1] else time, slots)
    mask[mask < mask.median(dim=3, keepdim=True).values] = -torch.inf
    expected = F.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2)
    found = native.attention(queries, keys, values, mask)
    torch.testing.assert_close(found, expected.flatten(2), atol=2e-5, rtol=1e-5)


def test_attention_leaves_other_tensors_to_pytorch():
    states, mask = torch.ones(1, 2, 3, 16), torch.zeros(1, 1, 1, 3)
    assert native.attention(states, states, states, mask) is not None
    for other in states.half(), states[..., :8], states.repeat(1, 1, 1, 2)[..., ::2]:
        assert native.attention(other, other, other, mask) is None
    assert native.attention(states, states, states, mask[..., :2]) is None


@given(types=st.integers(12, 9000), hypotheses=st.integers(1, 5), count=st.integers(1, 12))
def test_candidates_are_those_of_a_stable_sort(types, hypotheses, count):
    torch.manual_seed(0)
    scores, totals = torch.randn(3, hypotheses, types), torch.randn(hypotheses, 3).t()
    scores[0] = scores[0].round()
    scores[1] = scores[1].sort().values
    expected = (scores + totals[:, :, None]).flatten(1).sort(stable=True, descending=True)
    best, parents, tokens = native.best_candidates(scores, totals, count)
    assert torch.equal(best, expected.values[:, :count])
    assert torch.equal(parents * types + tokens, expected.indices[:, :count])


def test_nan_and_forbidden_tokens_are_no_candidates():
    scores = torch.tensor([[[torch.nan, -torch.inf, -2.0]]])
    best, _, tokens = native.best_candidates(scores, torch.zeros(1, 1), 2)
    assert (best.tolist(), tokens[0, 0]) == ([[-2, -torch.inf]], 2)


def test_translations_are_those_of_pytorchs_kernels(checkpoint, translator, sources, monkeypatch):
    expected = translator.translate(sources)
    monkeypatch.setattr(build, "library", lambda: None)
    assert depthplug.load(checkpoint, device="cpu").translate(sources) == expected


@pytest.mark.parametrize("compiler", ["false", "no-such-compiler"])
def test_without_a_compiler_nothing_is_left(compiler, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", compiler)
    with caplog.at_level(logging.INFO):
        assert build.library.__wrapped__() is None
    assert "without the C kernels" in caplog.text
    assert not list((tmp_path / "depthplug").iterdir())


def test_they_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("DEPTHPLUG_NATIVE", "0")
    assert build.library.__wrapped__() is None
