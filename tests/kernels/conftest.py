import pytest
import torch

from depthplug.kernels import build, native


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=build.OWN_SETS)
def each_set(request, monkeypatch):
    """The test runs with each instruction set that this processor has."""
    if (library := native.load(request.param)) is None:
        pytest.skip(f"this processor has no {request.param}")
    monkeypatch.setattr(native, "library", lambda: library)
