"""Kills, a full disk, Ctrl-C and a closed pipe, each in the middle of an output.

A limit on the size of files stops a process inside a write: by an error, as a full disk does, or
by a signal that it cannot catch.
"""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from depthplug.base.outputs import Report
from depthplug.cli.main import main
from tests.helpers import (
    OURS,
    TRAINING,
    arguments,
    environment,
    fairseq_train,
    read_checkpoint,
    run,
)

LIMIT = 20_000  # bytes, which the first files of each output stay below


def limit_files(handler):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (LIMIT, LIMIT))
    signal.signal(signal.SIGXFSZ, handler)


def interrupt_the_first_rename():
    os.replace = lambda *_: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler)


FAULTS = {
    "kill": (lambda: limit_files(signal.SIG_DFL), -signal.SIGXFSZ),
    "full disk": (lambda: limit_files(signal.SIG_IGN), 1),
    "ctrl-c": (interrupt_the_first_rename, 128 + signal.SIGINT),
}


def run_with_fault(fault, argv, log):
    """In a fork, which needs no time to start."""

    def child():
        sys.stdout = sys.stderr = log.open("w", buffering=1)
        torch.set_num_threads(1)  # A fork has no thread pool.
        FAULTS[fault][0]()
        os._exit(main(argv))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    return process.exitcode


def contents(folder, *, hidden):
    files = {one.relative_to(folder): one for one in folder.rglob("*") if one.is_file()}
    return {
        name: one.read_bytes()
        for name, one in files.items()
        if hidden or not any(part.startswith(".") for part in name.parts)
    }


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("command", ["prepare", "grid", "export", "folder", "average"])
def test_nothing_is_lost_or_half_written(command, fault, checkpoint, corpus, cli, tmp_path):
    (folder := tmp_path / "outputs").mkdir()
    text = "--source", corpus / "test.de", "--reference", corpus / "test.en"
    flags = {
        "prepare": ["-s de -t en --vocab-size 556 --train", corpus / "train"],
        "grid": [checkpoint, *text, "--encoder-depth 3 --decoder-depth 3 --device cpu"],
        "export": [checkpoint],
        "folder": [checkpoint, "--format depthplug"],
        "average": [checkpoint],
    }[command]
    flags += ["--valid", corpus / "valid"] * (command == "prepare")
    argv = arguments(command.replace("folder", "export"), *flags, "--out", folder / "out")
    if command == "grid":  # It replaces an earlier result, as does the next.
        cli(*map(Path, argv), "--max-len-b 2")
    elif command == "average":
        (folder / "out").write_text("an earlier average")
    before = contents(folder, hidden=True)

    assert run_with_fault(fault, argv, tmp_path / "log") == FAULTS[fault][1]
    assert contents(folder, hidden=fault != "kill") == before
    said = (tmp_path / "log").read_text()
    assert "Traceback" not in said
    if fault == "full disk":
        assert said.endswith(f"error: cannot write {folder / 'out'}: File too large\n")
    cli(*map(Path, argv))
    assert contents(folder, hidden=False) != before


@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
@pytest.mark.usefixtures("warm")
def test_training_goes_on_after_a_fault_in_a_save(handler, data, tmp_path):
    flags = OURS, "--disable-validation"
    last = fairseq_train(data, tmp_path, *flags)
    before = last.read_bytes()
    script = (
        "import resource, signal, sys; from fairseq_cli.train import cli_main; import depthplug;"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({LIMIT}, {LIMIT}));"
        f"signal.signal(signal.SIGXFSZ, signal.{handler}); sys.argv[0] = 'fairseq-train';"
        "sys.dont_write_bytecode = True; cli_main()"
    )
    more = data, TRAINING, *flags, "--max-update 4 --save-dir", tmp_path
    done = run(Path(sys.executable), "-c", Path(script), *more, check=False)
    if handler == "SIG_IGN":
        assert done.stderr.endswith(f"fairseq-train: error: cannot write {last}: File too large\n")
        assert list(tmp_path.iterdir()) == [last]
    else:
        assert (tmp_path / "checkpoint_last.pt.tmp").stat().st_size == LIMIT
    assert done.returncode
    assert last.read_bytes() == before
    fairseq_train(data, tmp_path, *flags, "--max-update 4")
    assert read_checkpoint(last)["optimizer_history"][-1]["num_updates"] == 4


@pytest.mark.parametrize("stop", [signal.SIGPIPE, signal.SIGINT])
def test_translate_stops_without_a_word(stop, checkpoint):
    command = arguments(Path(sys.executable), "-m depthplug translate --batch-size 1", checkpoint)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, env=environment(), bufsize=0, preexec_fn=heed, **pipes) as one:
        one.stdin.write(b"\n")
        assert one.stdout.readline() == b"\n"
        if stop == signal.SIGINT:
            one.send_signal(stop)
        else:
            one.stdout.close()
            one.stdin.write(b"\n")
        assert one.wait(60) == 128 + stop
        assert one.stderr.read() == b""


def test_a_report_is_written_through_links(tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in "report.json", "table.txt":
        (tmp_path / name).write_text("earlier")
        (out / name).symlink_to(tmp_path / name)
    with Report("report.json", "table.txt").written(out, [1]) as scratch:
        (scratch / "table.txt").write_text("later")
    assert all(one.is_symlink() for one in out.iterdir())
    assert (tmp_path / "table.txt").read_text() == "later"
    assert (tmp_path / "report.json").read_text().split() == ["[", "1", "]"]
