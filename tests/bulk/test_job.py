"""`translate --input --output`, stopped and shared."""

import gzip
import sys

import pytest

from depthplug.bulk import job
from depthplug.bulk.parts import Parts
from depthplug.cli.main import main
from depthplug.runs.folder import locked
from depthplug.translator.call import Call
from tests.helpers import arguments, run, write_lines

FLAGS = "--sampling --max-len-b 4 --nbest 1"  # Both follow the lines' numbers.


@pytest.fixture
def files(tmp_path, sources, checkpoint, cli, monkeypatch):
    """With 300 lines, in parts of one block. `translated` has the numbers of those that were."""

    class Files:
        source, output, folder = (tmp_path / x for x in ("in.de", "out.en", ".out.en.unfinished"))
        command = "translate", checkpoint, FLAGS, "--input", source, "--output", output

    write_lines(Files.source, (sources * 300)[:300])
    Files.expected, Files.translated = cli(*Files.command[:-2]), []
    translate = Call.translate

    def noting(call, window):
        Files.translated += (number for number, _ in window)
        return translate(call, window)

    monkeypatch.setattr(Call, "translate", noting)
    monkeypatch.setattr(job, "PART_SECONDS", 0)
    return Files


def stop_after(files, count, monkeypatch):
    add = Parts.add

    def stopping(parts, texts):
        if len(list(files.folder.glob("*.jsonl"))) == count:
            raise KeyboardInterrupt
        add(parts, texts)

    with monkeypatch.context() as patch:
        patch.setattr(Parts, "add", stopping)
        assert main(arguments(*files.command)) == 130
    files.translated.clear()


def test_a_rerun_does_only_what_is_left(files, cli, monkeypatch, tmp_path):
    stop_after(files, 2, monkeypatch)
    assert not files.output.exists()
    assert files.folder.stat().st_mode & 0o077 == 0
    cli(*files.command, "--batch-size 7")
    assert files.translated == list(range(129, 301))
    assert files.output.read_text() == files.expected
    assert set(tmp_path.iterdir()) == {files.source, files.output}


@pytest.mark.parametrize("size", [0, 20, -3])
def test_a_part_that_a_crash_has_cut_is_made_again(files, cli, monkeypatch, size):
    stop_after(files, 1, monkeypatch)
    (part,) = files.folder.glob("*.jsonl")
    part.write_bytes(part.read_bytes()[:size])
    cli(*files.command)
    assert files.output.read_text() == files.expected


def test_another_job_may_not_go_on(files, cli_error, monkeypatch, halting_checkpoint):
    stop_after(files, 1, monkeypatch)
    assert "another --seed" in cli_error(*files.command, "--seed 2")
    assert "another --precision" in cli_error(*files.command, "--precision int8")
    assert "another model" in cli_error("translate", halting_checkpoint, *files.command[2:])
    files.source.write_text(files.source.read_text() + "mehr\n")
    assert (
        f"another --input: give the same command to go on, or remove {files.folder}"
        in cli_error(*files.command)
    )
    assert not files.translated
    assert len(list(files.folder.glob("*.jsonl"))) == 1


def test_an_input_that_changes_gives_no_output(files, cli_error, monkeypatch):
    add = Parts.add
    monkeypatch.setattr(Parts, "add", lambda *x: add(*x) or write_lines(files.source, ["a"] * 300))
    assert "has changed" in cli_error(*files.command)
    assert not files.output.exists()


def test_a_bad_byte_is_found_before_the_work(files, cli_error):
    files.source.write_bytes(files.source.read_bytes() + b"\xff\n")
    assert "line 301" in cli_error(*files.command)
    assert not files.translated
    assert not files.folder.exists()


@pytest.mark.parametrize(
    "names",
    [
        ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
    ],
)
def test_the_last_rank_to_leave_does_what_is_missing(files, cli, cli_error, monkeypatch, names):
    def as_rank(number):
        for name, value in zip(names, (number, 3, 0), strict=True):
            monkeypatch.setenv(name, str(value))
        files.translated.clear()

    files.folder.mkdir()
    with locked(files.folder / "1.lock"):  # Rank 1 is at work, and rank 2 never comes.
        as_rank(0)
        cli(*files.command)
        assert files.translated == [*range(1, 65), *range(193, 257)]
        as_rank(1)
        assert "another `depthplug translate` writes" in cli_error(*files.command)
    assert not files.output.exists()
    cli(*files.command)
    assert files.translated == [*range(65, 129), *range(257, 301), *range(129, 193)]
    assert files.output.read_text() == files.expected


def test_several_devices_give_one_output(files, cli_error):
    packed = files.output.with_suffix(".gz")
    run(sys.executable, "-m depthplug", *files.command[:-1], packed, "--device cpu,cpu")
    assert gzip.decompress(packed.read_bytes()).decode() == files.expected
    assert "needs files" in cli_error(*files.command[:-2], "--device cpu,cpu")
