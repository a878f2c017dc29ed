import copy

import pytest

from depthplug.kernels import graphs, native
from depthplug.kernels.packing import pack
from tests.devices import Tape


@pytest.fixture
def as_gpu(monkeypatch):
    """Gives a model the paths of a GPU. Its `tapes` are the graphs that were captured."""

    def capture(_, step, device):
        with Tape() as tape:
            step()
        prepare.tapes.append(tape)
        return tape.replay

    def prepare(model):
        monkeypatch.setattr(native, "library", lambda: None)
        monkeypatch.setattr(graphs, "is_gpu", lambda _: True)
        monkeypatch.setattr(graphs.Graphs, "_capture", capture)
        pack(model := copy.deepcopy(model))
        return model

    prepare.tapes = []
    return prepare
