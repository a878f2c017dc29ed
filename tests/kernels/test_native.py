"""The C kernels against PyTorch's, with each instruction set."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from depthplug.kernels.calls import Calls
from depthplug.kernels.matrices import Matrix, Panels
from depthplug.kernels.products import Product
from depthplug.nn.context import Context
from depthplug.nn.heads import Heads
from depthplug.nn.ops import ACTIVATIONS, ops
from tests.helpers import family_model, own_model

pytestmark = pytest.mark.usefixtures("each_set")
SIZES = {"rows": st.integers(0, 70), "outputs": st.integers(1, 200), "inputs": st.integers(1, 150)}
GAIN, BIAS = torch.randn(2, 37, generator=torch.Generator().manual_seed(0))
FEW = settings(max_examples=25)


def product(weight, *bias, int8=False):
    return Product([Panels.packed(weight, int8=int8)], bias)


@FEW
@given(**SIZES)
def test_fp32_products_of_any_size(rows, outputs, inputs):
    torch.manual_seed(0)
    weight, bias = torch.randn(outputs, inputs), torch.randn(outputs)
    states = torch.randn(inputs, rows).t()
    found = product(weight, bias)(states)
    torch.testing.assert_close(found, F.linear(states, weight, bias), atol=1e-4, rtol=1e-5)


@FEW
@given(**SIZES)
def test_int8_products_are_exact_where_nothing_is_rounded(rows, outputs, inputs):
    torch.manual_seed(0)
    weight, bias = torch.randn(outputs, inputs), torch.randn(outputs)
    states = torch.randint(-1, 2, (rows, inputs)) * torch.rand(rows, 1)
    expected = F.linear(states, Matrix(weight).rounded().floats(torch.float32), bias)
    found = product(weight, bias, int8=True)(states)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-5)


@FEW
@given(outputs=SIZES["outputs"], inputs=SIZES["inputs"], int8=st.booleans())
def test_c_packs_as_pytorch_does_and_all_can_be_read_back(outputs, inputs, int8):
    torch.manual_seed(0)
    weight, places = torch.randn(outputs, inputs), torch.randint(outputs, (2, 9))
    matrix = Matrix(weight).rounded() if int8 else Matrix(weight)
    by_c = Panels.packed(weight, int8=int8)
    assert by_c.values.equal(Panels.of(matrix).values)
    assert by_c.matrix().floats(torch.float32).equal(matrix.floats(torch.float32))
    whole, states = Product([by_c], [torch.randn(outputs)]), torch.randn(3, inputs)
    assert whole.rows(places).equal(matrix.floats(torch.float32)[places])
    assert whole.part(places[0])(states).equal(whole(states)[:, places[0]])


@pytest.mark.parametrize("int8", [False, True])
def test_parts_that_start_alike(int8):
    whole, states = product(torch.randn(200, 20), torch.randn(200), int8=int8), torch.randn(3, 20)
    first = torch.randperm(200)
    for same, more in (70, 9), (70, 30), (64, 0), (100, 0), (3, 50), (3, 0), (40, 1):
        places = torch.cat([first[:same], torch.randint(200, (more,))])
        assert whole.part(places)(states).equal(whole(states)[:, places])


@pytest.mark.parametrize("sizes", [(16, 48, 5), (7, 16, 9)])
@pytest.mark.parametrize("int8", [False, True])
def test_several_matrices_side_by_side(sizes, int8):
    weight, states = torch.randn(sum(sizes), 20), torch.randn(9, 20)
    parts = [Panels.packed(one, int8=int8) for one in weight.split(sizes)]
    assert Product(parts, [])(states).equal(product(weight, int8=int8)(states))


@pytest.mark.parametrize("int8", [False, True])
def test_no_bit_of_a_row_depends_on_how_many_there_are(int8):
    """The most are more than the cache holds."""
    kernel, states = product(torch.randn(70, 2048), int8=int8), torch.randn(301, 2048)
    for count in 1, 5, 6, 7, 33:
        assert kernel(states[-count:]).equal(kernel(states)[-count:])


def test_the_largest_sums_do_not_overflow():
    weight, states = torch.ones(32, 2048), torch.ones(40, 2048)
    for rows in states, states[:1], -states:
        for signed in weight, -weight:
            torch.testing.assert_close(product(signed, int8=True)(rows), F.linear(rows, signed))


@FEW
@given(inputs=SIZES["inputs"], shift=st.floats(-3, 3), power=st.sampled_from([1, 5]))
def test_each_state_is_only_rounded_beside_the_largest_weights(inputs, shift, power):
    torch.manual_seed(0)
    states = torch.randn(50, inputs) ** power + shift
    weight = torch.eye(inputs) + torch.eye(inputs).roll(1, 1) * (inputs > 1)
    step = states.abs().amax(dim=1, keepdim=True) / 63
    for signed in weight, -weight:
        errors = product(signed, int8=True)(states) - F.linear(states, signed)
        assert (errors.abs() <= step * 1.001).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_states_beside_an_outlier_keep_eight_bits(sign):
    """T5's have outliers. With seven bits, t5-small loses a point of BLEU."""
    states = torch.rand(9, 64) * sign
    states[:, 20] = 50 * sign
    errors = product(torch.eye(64), int8=True)(states) - states
    assert errors.abs().max() <= 50 / 127 / 2 * 1.001


def test_a_nan_spoils_its_own_row_or_output_alone():
    weight, states = torch.randn(5, 40), torch.randn(3, 40)
    states[1, 17] = weight[2, 3] = torch.nan
    assert product(weight, int8=True)(states).isnan().sum(dim=1).tolist() == [1, 5, 1]


def test_what_does_not_fit_never_reaches_c():
    with pytest.raises(RuntimeError, match="expected 8 features"):
        product(torch.ones(4, 8))(torch.ones(2, 7))
    with pytest.raises(IndexError):
        product(torch.ones(4, 8)).part(torch.tensor([4]))
    with pytest.raises(ValueError, match="not the panels"):
        Panels(torch.ones(1, 8, 16), None, (17, 8))


@torch.no_grad()
def assert_c_is_pytorch(function, states, mask=None, stack=None, atol=2e-5):
    """For a `function` of some states and a context, which the `stack` gives its sizes."""
    stack = stack or own_model(False).encoder

    def walk(_, states, context):
        return function(states, context)

    found = Calls().run(stack, walk, [states], Context(mask), ())
    expected = function(states.clone(), stack.with_position_bias(Context(mask), states))
    torch.testing.assert_close(found, expected, atol=atol, rtol=1e-5)


@FEW
@given(
    sentences=st.integers(1, 4),
    time=st.integers(1, 70),
    width=st.sampled_from([16, 32, 48, 64, 80, 96, 112, 128]),
    is_relative=st.booleans(),
)
def test_attention(sentences, time, width, is_relative):
    torch.manual_seed(0)
    stack = (family_model() if is_relative else own_model(False)).encoder
    heads = stack.layers[0].self_attn.heads = Heads(2, width)
    hidden = torch.arange(time) < torch.randint(time, (sentences, 1, 1, 1))
    mask = torch.zeros(hidden.shape).masked_fill_(hidden, -torch.inf)

    def attend(states, context):
        return ops().attend(heads, states, context.own_keys(0, states), ())

    states = 1.5 * torch.randn(sentences, time, 6 * width)
    assert_c_is_pytorch(attend, states, None if is_relative else mask, stack)


def gated(first, second, states):
    return ops().activate("swish", ops().product(first, states)) * ops().product(second, states)


FUNCTIONS = {
    **{name: lambda x, name=name: ops().activate(name, x) for name in ACTIVATIONS},
    "layer norm": lambda x: ops().norm(x, GAIN, BIAS, 1e-5),
    "RMS norm": lambda x: ops().norm(x, GAIN, None, 1e-6),
    "constants": lambda x: BIAS + GAIN * x * 3 + 1,
    "gated": None,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_a_row(name):
    torch.manual_seed(0)
    function = FUNCTIONS[name] or partial(gated, *map(product, torch.randn(2, 37, 37) / 9))
    states = torch.randn(1, 40, 37) * torch.logspace(-3, 2, 40)[:, None]
    assert_c_is_pytorch(lambda x, _: function(x), states, atol=2e-3 if name == "gated" else 5e-5)
