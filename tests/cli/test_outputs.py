"""No command loses a file."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

from tests.helpers import OURS, fairseq_train, run, write_lines

QUICK = "--max-len-b 2 --beam 1"


@pytest.fixture
def _files(checkpoint, data, sources, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(checkpoint, "model.pt")
    shutil.copytree(data, "data")
    write_lines(Path("text"), sources[:2])


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize(
    "command",
    [
        "translate model.pt --input text --output model.pt",
        "translate model.pt --input text --output ./data/../text",
        "translate model.pt --input text --output soft",
        "translate model.pt --input text --output hard",
        "translate model.pt --input text --data data --output data/dict.de.txt",
        "translate model.pt --input text --shortlist data/grid.txt --output data/grid.txt",
        "score model.pt --source text --reference text --out text",
        "selector model.pt --source text --reference text --out model.pt",
        "shortlist data --out data/train.de-en.de.bin",
        "average data --last 1 --out data/checkpoint_last.pt",
        "grid model.pt --source text --reference data/grid.txt --out data",
    ],
)
def test_an_output_never_replaces_an_input(cli_error, command):
    os.symlink("model.pt", "soft")
    os.link("text", "hard")
    shutil.copy("text", "data/grid.txt")
    shutil.copy("model.pt", "data/checkpoint_last.pt")
    before = {one: one.read_bytes() for one in Path().rglob("*") if one.is_file()}
    assert "would overwrite the input" in cli_error(command)
    assert before == {one: one.read_bytes() for one in Path().rglob("*") if one.is_file()}


@pytest.mark.usefixtures("_files", "warm")
def test_redirected_streams():
    def shell(rest):
        line = f"{sys.executable} -m depthplug translate model.pt {QUICK} {rest}"
        return run("bash -c", Path(line), check=False)

    Path("log").write_text("earlier\n")
    assert shell("--output /dev/stdout < text >> log").returncode == 0
    assert Path("log").read_text().startswith("earlier\n")
    assert Path("log").read_text().count("\n") == 3
    for rest in "--output text < text", "--input text >> text":
        assert "would overwrite" in shell(rest).stderr


@pytest.mark.usefixtures("_files")
def test_a_replaced_file_keeps_its_mode(cli, data):
    last = fairseq_train(data, Path("run"), OURS, "--disable-validation")
    for path in write_lines(Path("private"), []), last:
        path.chmod(0o600)
    cli("translate model.pt --input text --output private", QUICK)
    fairseq_train(data, Path("run"), OURS, "--disable-validation --max-update 3")
    assert Path("private").read_text()
    assert {stat.S_IMODE(os.stat(one).st_mode) for one in ("private", last)} == {0o600}


@pytest.mark.usefixtures("_files")
def test_a_rerun_of_grid_leaves_only_its_own_results_and_the_users_files(cli):
    command = "grid model.pt --source text --reference text --encoder-depth 3 --out out", QUICK
    cli(*command, "--decoder-depth 1 --decoder-depth 2")
    assert len(os.listdir("out/translations")) == 4
    Path("out/translations/notes.txt").touch()
    cli(*command, "--decoder-depth 2")
    assert set(os.listdir("out/translations")) == {"3+3.txt", "3+2.txt", "oracle.txt", "notes.txt"}


@pytest.mark.usefixtures("_files")
def test_an_output_may_stand_beside_the_inputs_of_a_folder(cli):
    for _ in range(2):
        cli("translate model.pt --input text --data data --output data/text/mine.en", QUICK)
    assert Path("data/text/mine.en").read_text().count("\n") == 2


def test_fetch_leaves_other_text_alone(cli_error, tmp_path):
    for name in "train.de", "train.de.gz":
        (tmp_path / name).write_text("mine")
    for corpus in "generated", "multi30k":
        assert "remove it, or choose another --out" in cli_error("fetch", corpus, "--out", tmp_path)
    assert {one.read_text() for one in tmp_path.iterdir()} == {"mine"}
