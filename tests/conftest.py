import fcntl
import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import depthplug
from depthplug.cli.main import main
from depthplug.formats.huggingface.files import Files
from tests.helpers import (
    EXITS,
    GPU,
    LATENT,
    MULTILINGUAL,
    OURS,
    ROOT,
    STOCK,
    arguments,
    environment,
    fairseq_train,
    write_short_corpus,
)
from tests.startup import quick_hydra
from tests.startup.warm import VARIABLE

depthplug.register()
quick_hydra.install()
gc.freeze()  # Collections then skip the imported modules.
gc.set_threshold(20_000)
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
    if item.get_closest_marker("gpu") and GPU != "cpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("DEPTHPLUG_DATA")
    if not folder or not Path(folder, "multi30k").is_dir():
        pytest.skip("needs real corpora in the folder that DEPTHPLUG_DATA names")
    return Path(folder)


def from_the_hub(name):
    """The name. The files are in Hugging Face's cache."""
    try:
        Files.open(name).path("model.safetensors")
    except depthplug.DepthplugError as error:
        pytest.skip(f"needs {name}: {error}")
    return name


@pytest.fixture(scope="session")
def t5_small():
    return from_the_hub("google-t5/t5-small")


@pytest.fixture(scope="session")
def smollm2():
    return from_the_hub("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def flan_t5_small():
    return from_the_hub("google/flan-t5-small")


@pytest.fixture(scope="session")
def published(once, corpus):
    """Gives the folder of one of `models.CASES`."""
    from tests.formats.huggingface.models import save

    return lambda name: once(f"published-{name}", lambda folder: save(name, folder, corpus))


@pytest.fixture(scope="session")
def warm_server():
    with tempfile.TemporaryDirectory() as folder:  # pytest's are too long for a socket's name.
        command = sys.executable, ROOT / "tests/startup/warm.py", f"{folder}/socket"
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment(), preexec_fn=os.setpgrp, **streams) as one:
            assert one.stdout.readline() == b"ready\n"
            yield command[2]
            os.killpg(one.pid, signal.SIGKILL)


@pytest.fixture
def warm(warm_server, monkeypatch):
    """This test's commands start from `startup/warm.py`, where any signal is a kill."""
    monkeypatch.setenv(VARIABLE, warm_server)


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Gives a folder that `fill` has filled, in this worker or in another."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def call(name, fill):
        folder = base / f"once-{name}"
        with open(f"{folder}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (done := Path(f"{folder}.done")).exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return call


@pytest.fixture(scope="session")
def trained_once(once):
    def call(name, data, *flags):
        return once(name, lambda out: fairseq_train(data, out, *flags)) / "checkpoint_last.pt"

    return call


@pytest.fixture(scope="session")
def corpus(once):
    """A part of the generated corpus, as raw text."""
    return once("corpus", lambda folder: write_short_corpus(folder, 1500, 24))


def prepare(folder, flags, *splits):
    files = [x for pair in zip(("--train", "--valid", "--test"), splits, strict=True) for x in pair]
    assert main(arguments("prepare", flags, "--out", folder / "bin", *files)) == 0


@pytest.fixture(scope="session")
def data(corpus, once):
    splits = [corpus / one for one in ("train", "valid", "test")]
    return once("data", lambda out: prepare(out, "-s de -t en --vocab-size 656", *splits)) / "bin"


@pytest.fixture(scope="session")
def text(corpus, once):
    """The English alone."""
    flags = "-s en --only-source --vocab-size 456"
    splits = [corpus / one for one in ("train", "valid.en", "test")]
    return once("text", lambda out: prepare(out, flags, *splits)) / "bin"


@pytest.fixture(scope="session")
def checkpoint(data, trained_once):
    """A 3+3 model that has begun to learn, with the N×M loss."""
    return trained_once("nxm", data, OURS, LEARN, "--nxm-mode sampled")


@pytest.fixture(scope="session")
def halting_checkpoint(data, checkpoint, trained_once):
    """The same, with a geometric-like halting classifier that was trained alone."""
    flags = f"{EXITS} --halting geometric --exit-freeze-model --dropout 0.3 --exit-lambda 0.05"
    flags += " --exit-oracle likelihood --max-update 30 --disable-validation --finetune-from-model"
    return trained_once("halting", data, flags, checkpoint)


@pytest.fixture(scope="session")
def stock_checkpoint(data, trained_once):
    """The same, trained by stock fairseq's task, model and criterion."""
    return trained_once("stock", data, STOCK, LEARN)


@pytest.fixture(scope="session")
def multilingual_data(corpus, once):
    """de-en, and a third as much de-ne, which has the English in capitals."""

    def fill(folder):
        for path in corpus.iterdir():
            lines = path.read_text("utf-8").splitlines(keepends=True)
            (folder / f"{path.stem}.de-en{path.suffix}").write_text("".join(lines), "utf-8")
            text, ending = "".join(lines[:500]), path.suffix.replace("en", "ne")
            text = text.upper() if ending == ".ne" else text
            (folder / f"{path.stem}.de-ne{ending}").write_text(text, "utf-8")
        splits = [folder / f"{one}.{{pair}}" for one in ("train", "valid", "test")]
        prepare(folder, "--lang-pairs de-en,de-ne --vocab-size 756", *splits)

    return once("multilingual", fill) / "bin"


@pytest.fixture(scope="session")
def latent_checkpoint(multilingual_data, once):
    """Of both pairs, trained with decoder layers 1 and 2 for the one, and 1 and 3 for the other."""

    def fill(folder):
        flags = f"{MULTILINGUAL} {LATENT} {LEARN}"
        start = fairseq_train(multilingual_data, folder / "start", flags, "--max-update 1")
        state = torch.load(start)
        state["model"]["decoder.gates.weight"] = torch.tensor([[9.0, 7, -7], [9, -7, 7]])
        torch.save(state, start)
        flags += " --gate-soft-updates 0 --sampling-method uniform --finetune-from-model"
        fairseq_train(multilingual_data, folder, flags, start)

    return once("latent", fill) / "checkpoint_last.pt"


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
