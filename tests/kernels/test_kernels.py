"""Every inference kernel against the plain product."""

import functools

import pytest
import torch
import torch.nn.functional as F

from depthplug.kernels import build, int8
from depthplug.kernels.floats import best_kernel
from depthplug.kernels.int8 import Int8Matrix, int8_kernel
from tests.helpers import DEVICES

CPU = torch.device("cpu")
SHAPES = (1, 1), (2, 2), (1, 16), (17,), (5, 9)
BACKENDS = {
    "fbgemm": int8._fbgemm,
    "fbgemm, 7 bits": functools.partial(int8._fbgemm, levels=63),
    "oneDNN": int8._onednn,
    "_int_mm": int8._int_mm,
    "none": None,
    "C": int8._native,
}


@pytest.fixture(params=["with C", "without C"])
def c_kernels(request, monkeypatch):
    if request.param == "without C":
        monkeypatch.setattr(build, "library", lambda: None)


def layer(outputs=45, inputs=70, device="cpu"):
    """Its rows differ in scale by a factor of 10,000."""
    torch.manual_seed(0)
    scales = torch.logspace(-2, 2, outputs)
    weight, bias = torch.randn(outputs, inputs) * scales[:, None], torch.randn(outputs) * scales
    return weight.to(device), bias.to(device)


def assert_near(kernel, weight, bias, share, dtype=torch.float32):
    """Each output's error is within a `share` of that output's typical size."""
    for shape in SHAPES:
        states = torch.randn(*shape, weight.size(1)).to(weight.device, dtype)
        before, found = states.clone(), kernel(states)
        assert states.equal(before)
        assert (found.dtype, found.shape) == (dtype, (*shape, len(weight)))
        error = found - F.linear(states.float(), weight, bias)
        assert (error.abs() < share * weight.norm(dim=1)).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [(45, 70), (513, 256)])
@pytest.mark.parametrize(
    ("dtype", "share"), [(torch.float32, 1e-5), (torch.float16, 5e-3), (torch.bfloat16, 4e-2)]
)
@pytest.mark.usefixtures("c_kernels")
def test_float_kernels(device, size, dtype, share):
    weight, bias = layer(*size, device)
    assert_near(best_kernel(weight.to(dtype), bias.to(dtype)), weight, bias, share, dtype)
    assert_near(best_kernel(weight.to(dtype), None), weight, None, share, dtype)


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    chosen = BACKENDS[request.param]
    if request.param == "C":
        if build.library() is None:
            pytest.skip("needs AVX2 and a C compiler")
        return
    monkeypatch.setattr(build, "library", lambda: None)
    if chosen is not None and not int8._is_exact(chosen, CPU):
        pytest.skip(f"this CPU has no exact {request.param}")
    monkeypatch.setattr(int8, "_backends", lambda *_: (chosen, chosen))


@pytest.mark.usefixtures("backend")
def test_each_int8_backend_is_near_the_plain_product():
    weight, bias = layer()
    for offsets in bias, None:
        kernel = int8_kernel(Int8Matrix.of(weight, offsets), torch.float32)
        assert_near(kernel, weight, offsets, 0.08)


@pytest.mark.usefixtures("backend")
def test_an_int8_row_does_not_depend_on_its_neighbours():
    weight, bias = layer()
    kernel = int8_kernel(Int8Matrix.of(weight, bias), torch.float32)
    states = torch.randn(4, 70) * torch.tensor([[1e-3], [1.0], [1e3], [0.0]])
    together = kernel(states)
    alone = torch.cat([kernel(row[None]) for row in states])
    assert ((together - alone).abs() <= 1e-5 * states.norm(dim=1).outer(weight.norm(dim=1))).all()
    assert together[3].equal(bias)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.usefixtures("c_kernels")
def test_the_int8_kernel_that_this_machine_chooses(device, dtype):
    weight, bias = layer(device=device)
    places = torch.tensor([44, 0, 7], device=device)
    kernel = int8_kernel(Int8Matrix.of(weight, bias).select(places), dtype)
    assert_near(kernel, weight[places], bias[places], 0.08, dtype)


@pytest.mark.usefixtures("c_kernels")
def test_the_largest_sums_do_not_overflow():
    weight, states = torch.ones(32, 2048), torch.ones(40, 2048)
    kernel = int8_kernel(Int8Matrix.of(weight, None), torch.float32)
    for rows in states, states[:1], -states:
        torch.testing.assert_close(kernel(rows), F.linear(rows, weight))


def test_sizes_are_padded_as_a_gpu_needs(monkeypatch):
    def product(rows, weight, plain=torch._int_mm):
        assert len(rows) > 16
        assert weight.size(0) % 8 == weight.size(1) % 8 == 0
        return plain(rows, weight)

    matrix, states = Int8Matrix.of(*layer()), torch.rand(3, 1, 70)
    expected = int8._int_mm(matrix)(states.clone())
    limits = int8._int_mm_limits(torch.device("cuda"))
    monkeypatch.setattr(int8, "_int_mm_limits", lambda _: limits)
    monkeypatch.setattr(torch, "_int_mm", product)
    assert int8._int_mm(matrix)(states).equal(expected)
