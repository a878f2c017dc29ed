"""Several nodes, and Slurm. `scripts/checks/slurm.sh` uses a real Slurm; here it is a stand-in."""

import fcntl
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from depthplug import DepthplugError
from depthplug.cli.main import build_parser, main
from depthplug.recipes import running
from tests.helpers import (
    OURS,
    arguments,
    environment,
    fairseq_train,
    free_port,
    read_checkpoint,
    train_in_process,
)

ADAPTIVE = "depth_adaptive/iwslt14"


def children(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for one in files for child in one.read_text().split()]


def descendants(pid):
    found = children(pid)
    return [*found, *(one for child in found for one in descendants(child))]


@pytest.mark.usefixtures("warm")
def test_two_nodes_lose_a_rank_and_end_where_one_process_would(data, cli, tmp_path):
    flags = "--scale smoke --cpu --runs baseline-1 --set gpu_tokens=300"
    flags += " --set updates=40 --set save_every=10 --set warmup=40"
    command = Path(sys.executable), "-m depthplug recipe", ADAPTIVE, data, tmp_path / "two", flags
    where = f"--nodes 2 --rendezvous 127.0.0.1:{free_port()} --node-rank"
    log, saved = tmp_path / "log", Path("baseline-1/seed-1/checkpoints/checkpoint_last.pt")
    with log.open("w") as file:
        nodes = [
            subprocess.Popen(
                arguments(*command, where, rank), env=environment(), stdout=file, stderr=file
            )
            for rank in "01"
        ]
    try:
        deadline = time.monotonic() + 300
        while not (tmp_path / "two" / saved).exists():
            assert all(one.poll() is None for one in nodes), log.read_text()[-4000:]
            assert time.monotonic() < deadline
            time.sleep(0.01)
        _agent, rank = descendants(nodes[1].pid)
        os.kill(rank, signal.SIGKILL)
        assert [one.wait(timeout=300) for one in nodes] == [0, 0], log.read_text()[-4000:]
    finally:
        for node in (one for one in nodes if one.poll() is None):
            for pid in *descendants(node.pid), node.pid:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
    assert re.search(r"Loaded checkpoint .* @ [123]0 updates", log.read_text())
    assert (tmp_path / "two/baseline-1/seed-1/test/grid.json").is_file()

    alone = cli("recipe", ADAPTIVE, data, tmp_path / "one", flags, "--dry-run").splitlines()[0]
    assert "--update-freq 2" in alone
    train_in_process(shlex.split(alone)[1:])
    two, one = (read_checkpoint(tmp_path / name / saved)["model"] for name in ("two", "one"))
    # A key's bias has no gradient but rounding error, which Adam scales up.
    for name in (name for name in one if not name.endswith("k_proj.bias")):
        torch.testing.assert_close(two[name], one[name], atol=1e-4, rtol=0, msg=name)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Stand-ins for sbatch and scontrol. Returns a function that gives their calls."""
    calls = tmp_path / "calls"
    for name, answer in (
        ("sbatch", "f'{100 + number};cluster'"),
        ("scontrol", "'node7 NodeAddr=127.0.0.7 ' + os.environ.get('ABOUT', '')"),
    ):
        (tmp_path / name).write_text(
            "#!/usr/bin/env python3\nimport json, os, sys\n"
            f"with open({str(calls)!r}, 'a+') as file:\n"
            "    print(json.dumps(sys.argv[1:]), file=file)\n"
            "    file.seek(0)\n"
            "    number = len(file.readlines())\n"
            f"print({answer})\n"
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda: list(map(json.loads, calls.read_text().splitlines()))


def test_a_task_waits_only_for_the_run_that_it_needs(slurm, data, cli, tmp_path):
    out = tmp_path / "it's $HOME `id` 100%"
    flags = "--runs baseline-? geometric-*-1 --seeds 1,2 --nodes 2 --gpus 4 --slurm"
    assert cli("recipe", ADAPTIVE, data, out, flags, Path("--sbatch=-p 'a b'")) == "101\n102\n103\n"
    first, second, third = slurm()
    assert not any("dependency" in one for one in first)
    assert "--dependency=afterany:101_6" in second
    assert "--dependency=afterany:101_13" in third
    assert second[-3:-1] == ["-p", "a b"]
    for call, tasks in (first, 14), (third, 2):
        script = Path(call[-1]).read_text()
        for option in f"--array=0-{tasks - 1}", "--nodes=2", "--gres=gpu:4", "--requeue":
            assert f"#SBATCH {option}\n" in script

    printing = script.replace(f"exec {shlex.quote(sys.executable)}", r"printf '%s\n'")
    task = {"SLURM_ARRAY_TASK_ID": "1"}
    words = subprocess.check_output(["/bin/sh", "-c", printing], env=task, text=True).splitlines()
    args = build_parser().parse_args(words[2:])
    assert (args.out, args.runs, args.seeds) == (out, ["geometric-likelihood-1"], [2])


@pytest.fixture
def in_slurm(slurm, data, monkeypatch, tmp_path):
    """The arguments of a Slurm task."""
    ids = {"JOB_ID": "57", "ARRAY_JOB_ID": "50", "ARRAY_TASK_ID": "6", "CPUS_PER_TASK": "16"}
    for name, value in ids.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    return "recipe", ADAPTIVE, data, tmp_path / "out", "--runs baseline-1 --scale smoke --in-slurm"


def test_srun_gets_the_cpus_and_the_first_node_hosts(in_slurm, cli):
    command = shlex.split(cli(*in_slurm, "--nodes 2 --cpu --dry-run").splitlines()[0])
    assert command[:2] == ["srun", "--ntasks=2"]
    assert {"--cpus-per-task=16", "--nnodes=2", "--rdzv-endpoint=127.0.0.7:20057"} <= set(command)
    shell = [*command[command.index("sh") : command.index("env")], "printenv", "PET_RDZV_CONF"]
    for node, is_host in ("0", b"is_host=1\n"), ("1", b"is_host=0\n"):
        assert subprocess.check_output(shell, env=environment(SLURM_NODEID=node)) == is_host


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_job_that_finds_no_gpu_does_not_train(in_slurm, cli_error, data, monkeypatch, tmp_path):
    assert "--gpus 1: PyTorch finds 0 here" in cli_error(*in_slurm, "--gpus 1")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert "PyTorch finds 0 here" in cli_error(*in_slurm[:-1], "--runs aligned")
    with pytest.raises(DepthplugError, match="this Slurm job has GPUs, but PyTorch finds none"):
        fairseq_train(data, tmp_path, OURS, device="cuda")


def test_an_allocation_without_progress_is_not_requeued(in_slurm, slurm, cli_error, monkeypatch):
    monkeypatch.setenv("ABOUT", "RunTime=1-00:00:00 TimeLimit=1-00:01:00")
    assert "a whole allocation made no progress" in cli_error(*in_slurm, "--cpu")
    assert ["requeue", "50_6"] not in slurm()


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
@pytest.mark.usefixtures("warm")
def test_a_signal_saves_at_the_next_update_and_leaves_no_trainer(
    in_slurm, slurm, number, tmp_path, monkeypatch
):
    folder, seen = tmp_path / "out/baseline-1/seed-1", {}
    log, before = tmp_path / "log", set(children(os.getpid()))

    def send_once_it_trains():
        deadline = time.monotonic() + 120
        while (
            not (log.exists() and "train_inner" in log.read_text()) and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        seen["trainers"] = set(children(os.getpid())) - before
        os.kill(os.getpid(), number)

    settings = "updates=9999", "save_every=9999", "precision=--num-workers 0 --log-interval 1"
    argv = [*arguments(*in_slurm, "--cpu"), *(f"--set={one}" for one in settings)]
    execute = running.execute
    into_log = "sh", "-c", 'exec "$@" > "$0"', str(log)
    monkeypatch.setattr(running, "execute", lambda one, stop: execute([*into_log, *one], stop))
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
    threading.Thread(target=send_once_it_trains, daemon=True).start()
    assert main(argv) == (0 if number == signal.SIGUSR1 else 143)
    assert seen["trainers"]
    assert not any(Path(f"/proc/{one}").exists() for one in seen["trainers"])
    saved = read_checkpoint(folder / "checkpoints/checkpoint_last.pt")["optimizer_history"][-1]
    assert saved["num_updates"] == log.read_text().count("train_inner")
    assert not {"trained", "failed"} & set(os.listdir(folder))
    assert (["requeue", "50_6"] in slurm()) == (number == signal.SIGUSR1)


def test_a_second_command_stays_out_of_a_runs_folder(in_slurm, cli_error, tmp_path):
    (folder := tmp_path / "out/baseline-1/seed-1").mkdir(parents=True)
    with (folder / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another process is at work" in cli_error(*in_slurm, "--cpu")
    assert os.listdir(folder) == [".lock"]
