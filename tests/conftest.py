import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import depthplug
from depthplug.cli.main import main
from tests.helpers import (
    EXITS,
    LATENT,
    MULTILINGUAL,
    OURS,
    STOCK,
    arguments,
    fairseq_train,
    write_short_corpus,
)

depthplug.register()
gc.freeze()  # Collections then skip the imported modules.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

LEARN = "--max-update 200 --disable-validation --clip-norm 1"


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left with them at the end."""
    items.sort(key=lambda item: item.get_closest_marker("script") is None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("DEPTHPLUG_DATA")
    if not folder or not Path(folder, "multi30k").is_dir():
        pytest.skip("needs real corpora in the folder that DEPTHPLUG_DATA names")
    return Path(folder)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A part of the generated corpus, as raw text."""
    folder = tmp_path_factory.mktemp("corpus")
    write_short_corpus(folder, 1500, 24)
    return folder


@pytest.fixture(scope="session")
def data(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("data") / "bin"
    splits = [part for one in ("train", "valid", "test") for part in (f"--{one}", corpus / one)]
    assert main(arguments("prepare -s de -t en --vocab-size 400 --out", out, *splits)) == 0
    return out


@pytest.fixture(scope="session")
def text(corpus, tmp_path_factory):
    """The English alone."""
    out = tmp_path_factory.mktemp("text") / "bin"
    splits = "--train", corpus / "train", "--valid", corpus / "valid.en", "--test", corpus / "test"
    assert main(arguments("prepare -s en --only-source --vocab-size 200 --out", out, *splits)) == 0
    return out


@pytest.fixture(scope="session")
def checkpoint(data, tmp_path_factory):
    """A 3+3 model that has begun to learn, with the N×M loss."""
    return fairseq_train(data, tmp_path_factory.mktemp("nxm"), OURS, LEARN, "--nxm-mode sampled")


@pytest.fixture(scope="session")
def halting_checkpoint(data, checkpoint, tmp_path_factory):
    """The same, with a geometric-like halting classifier that was trained alone."""
    flags = f"{EXITS} --halting geometric --exit-freeze-model --dropout 0.3 --exit-lambda 0.05"
    flags += " --exit-oracle likelihood --max-update 30 --disable-validation --finetune-from-model"
    return fairseq_train(data, tmp_path_factory.mktemp("halting"), flags, checkpoint)


@pytest.fixture(scope="session")
def stock_checkpoint(data, tmp_path_factory):
    """The same, trained by stock fairseq's task, model and criterion."""
    return fairseq_train(data, tmp_path_factory.mktemp("stock"), STOCK, LEARN)


@pytest.fixture(scope="session")
def multilingual_data(corpus, tmp_path_factory):
    """de-en, and a third as much de-ne, which has the English in capitals."""
    folder = tmp_path_factory.mktemp("multilingual")
    for path in corpus.iterdir():
        lines = path.read_text("utf-8").splitlines(keepends=True)
        (folder / f"{path.stem}.de-en{path.suffix}").write_text("".join(lines), "utf-8")
        text, ending = "".join(lines[:500]), path.suffix.replace("en", "ne")
        text = text.upper() if ending == ".ne" else text
        (folder / f"{path.stem}.de-ne{ending}").write_text(text, "utf-8")
    splits = [
        x for one in ("train", "valid", "test") for x in (f"--{one}", folder / f"{one}.{{pair}}")
    ]
    flags = "prepare --lang-pairs de-en,de-ne --vocab-size 500 --out"
    assert main(arguments(flags, folder / "bin", *splits)) == 0
    return folder / "bin"


@pytest.fixture(scope="session")
def latent_checkpoint(multilingual_data, tmp_path_factory):
    """Of both pairs, trained with decoder layers 1 and 2 for the one, and 1 and 3 for the other."""
    folder, flags = tmp_path_factory.mktemp("latent"), f"{MULTILINGUAL} {LATENT} {LEARN}"
    start = fairseq_train(multilingual_data, folder / "start", flags, "--max-update 1")
    state = torch.load(start)
    state["model"]["decoder.gates.weight"] = torch.tensor([[9.0, 7, -7], [9, -7, 7]])
    torch.save(state, start)
    flags += " --gate-soft-updates 0 --sampling-method uniform --finetune-from-model"
    return fairseq_train(multilingual_data, folder, flags, start)


@pytest.fixture(scope="session")
def translator(checkpoint):
    return depthplug.load(checkpoint, device="cpu")


@pytest.fixture(scope="session")
def sources(corpus):
    return (corpus / "test.de").read_text("utf-8").splitlines()


@pytest.fixture
def cli(capsys):
    """Runs `depthplug` in this process, and returns its standard output."""

    def call(*parts):
        capsys.readouterr()
        status = main(arguments(*parts))
        output = capsys.readouterr()
        assert status == 0, output.err
        return output.out

    return call


@pytest.fixture
def cli_error(capsys):
    """Runs `depthplug`, requires a failure with one line, and returns that line."""

    def call(*parts):
        capsys.readouterr()
        try:
            status = main(arguments(*parts))
        except SystemExit as stop:
            status = stop.code
        output = capsys.readouterr()
        assert status != 0
        assert output.out == ""
        (line,) = output.err.splitlines()
        return line

    return call
