"""PyTorch's products of inference against the plain product."""

import pytest
import torch
import torch.nn.functional as F

from depthplug.kernels import plain
from depthplug.kernels.matrices import Matrix
from depthplug.kernels.plain import PlainProduct, multiplies_int8
from tests.helpers import DEVICES


@pytest.fixture(params=DEVICES)
def layer(request):
    """Its rows differ in scale by a factor of 10,000."""
    if not multiplies_int8(torch.device(request.param)):
        pytest.skip("needs VNNI")
    torch.manual_seed(0)
    scales = torch.logspace(-2, 2, 45)
    weight, bias = torch.randn(45, 70) * scales[:, None], torch.randn(45) * scales
    return weight.to(request.param), bias.to(request.param)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", [(1, 1), (17,), (5, 9)])
def test_int8_is_near_the_plain_product(layer, dtype, shape):
    weight, bias = layer
    whole, places = PlainProduct(Matrix(weight).rounded(), bias, dtype), [44, 0, 7]
    states = torch.randn(*shape, 70).to(weight.device, dtype)
    before, found = states.clone(), whole(states)
    assert states.equal(before)
    assert (found.dtype, found.shape) == (dtype, (*shape, 45))
    assert (
        (found - F.linear(states.float(), weight, bias)).abs() < 0.08 * weight.norm(dim=1)
    ).all()
    assert whole.part(torch.tensor(places, device=weight.device))(states).equal(found[..., places])


def test_an_int8_row_does_not_depend_on_its_neighbours(layer):
    weight, bias = layer
    kernel = PlainProduct(Matrix(weight).rounded(), bias, torch.float32)
    states = (torch.randn(4, 70) * torch.tensor([[1e-3], [1.0], [1e3], [0.0]])).to(weight.device)
    assert kernel(states).equal(torch.cat([kernel(row[None]) for row in states]))
    assert kernel(states)[3].equal(bias)


def test_sizes_are_padded_as_a_gpu_needs(layer, monkeypatch):
    def product(rows, weight, original=torch._int_mm):
        assert len(rows) > 16
        assert weight.size(0) % 8 == weight.size(1) % 8 == 0
        return original(rows, weight)

    given = Matrix(layer[0]).rounded(), None, torch.float32
    states, places = torch.rand(3, 1, 70).to(layer[0].device), torch.tensor([[3, 44]])
    expected = PlainProduct(*given)(states), PlainProduct(*given).rows(places)
    limits = plain._int8_limits(torch.device("cuda"))
    monkeypatch.setattr(plain, "_int8_limits", lambda _: limits)
    monkeypatch.setattr(torch, "_int_mm", product)
    assert PlainProduct(*given)(states).equal(expected[0])
    assert PlainProduct(*given).rows(places).equal(expected[1])
