"""What earlier releases stored must open whole."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import depthplug
from depthplug.text.pipeline import FORMAT_VERSION
from tests.formats.make import read
from tests.helpers import fairseq_train, read_checkpoint


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def expected(request, tmp_path, monkeypatch):
    """With the files of a version in the working folder."""
    shutil.unpack_archive(Path(__file__).with_name(f"v{request.param}.tar.xz"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_every_kind_of_file_gives_what_it_gave(expected, tmp_path):
    assert all(
        any(one.name in line for line in expected["readings"]) for one in Path().glob("*.pt")
    )
    for line, (texts, numbers) in expected["readings"].items():
        assert read(line, tmp_path / "scratch") == (texts, pytest.approx(numbers, abs=1e-3)), line


def test_exported_folders_and_their_policies_give_what_they_gave(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("export-v1.tar.xz"), tmp_path)
    monkeypatch.chdir(tmp_path)
    for line, (texts, numbers) in json.loads(Path("expected.json").read_text()).items():
        assert read(line, tmp_path / "scratch") == (texts, pytest.approx(numbers, abs=1e-3)), line
    assert depthplug.load("tuned").model.precision == "int8"


def test_training_resumes_on_the_prepared_data(expected, tmp_path):
    shutil.copy("nxm.pt", "checkpoint_last.pt")
    last = fairseq_train(Path("data"), tmp_path, expected["resume"], "--max-update 21")
    moments = read_checkpoint(last)["last_optimizer_state"]["state"]
    assert {int(one["step"]) for one in moments.values()} == {21}


def test_a_newer_checkpoint_is_named_as_such_whatever_it_holds(expected, cli_error):
    state = read_checkpoint("nxm.pt")
    state["task_state"]["depthplug"]["format_version"] = FORMAT_VERSION + 1
    state["cfg"]["model"]["residual"] = "a later design"
    torch.save(state, "later.pt")
    assert cli_error("translate later.pt").endswith(f"up to {FORMAT_VERSION}: upgrade depthplug")
