"""Several nodes, and Slurm. `scripts/checks/slurm.sh` uses a real Slurm; here it is a stand-in."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from depthplug.cli.main import build_parser
from depthplug.recipes import running
from depthplug.recipes.launch import Machines
from tests.helpers import ROOT, arguments, environment, free_port, read_checkpoint, train_in_process

ADAPTIVE = ROOT / "scripts/depth_adaptive/iwslt14.yaml"


@given(st.sampled_from([8192, 32768, 460_000]), st.integers(1, 4), st.integers(1, 8))
def test_the_batch_is_the_same_on_any_hardware(batch, nodes, gpus):
    _, tokens, _, accumulated = Machines(nodes=nodes, gpus=gpus).batch_flags(batch, 4096)
    assert int(tokens) <= 4096
    assert int(tokens) * int(accumulated) * nodes * gpus == pytest.approx(batch, rel=2e-3)


def descendants(pid):
    children = Path(f"/proc/{pid}/task").glob("*/children")
    found = [int(child) for one in children for child in one.read_text().split()]
    return [*found, *(one for child in found for one in descendants(child))]


@pytest.mark.usefixtures("warm")
def test_two_nodes_lose_a_rank_and_end_where_one_process_would(data, cli, tmp_path):
    flags = "--scale smoke --cpu --runs baseline-1 --set dropout=0 --set gpu_tokens=256"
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
    for name, answer in ("sbatch", "f'{100 + number};cluster'"), ("scontrol", "'node7\\nnode8'"):
        (tmp_path / name).write_text(
            "#!/usr/bin/env python3\nimport json, sys\n"
            f"with open({str(calls)!r}, 'a+') as file:\n"
            "    print(json.dumps(sys.argv[1:]), file=file)\n"
            "    file.seek(0)\n"
            "    number = len(file.readlines())\n"
            f"print({answer})\n"
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda: list(map(json.loads, calls.read_text().splitlines()))


def test_runs_go_as_arrays_in_the_order_of_their_needs(slurm, data, cli, tmp_path):
    out = tmp_path / "it's $HOME `id` 100%"
    flags = "--runs baseline-? geometric-*-1 --seeds 1,2 --nodes 2 --gpus 4 --slurm"
    assert cli("recipe", ADAPTIVE, data, out, flags, Path("--sbatch=-p 'a b'")) == "101\n102\n"
    first, second = slurm()
    assert not any("dependency" in one for one in first)
    assert "--dependency=afterok:101" in second
    assert second[-3:-1] == ["-p", "a b"]
    for call, tasks in (first, 14), (second, 4):
        script = Path(call[-1]).read_text()
        for option in f"--array=0-{tasks - 1}", "--nodes=2", "--gres=gpu:4", "--requeue":
            assert f"#SBATCH {option}\n" in script

    printing = script.replace(f"exec {shlex.quote(sys.executable)}", r"printf '%s\n'")
    task = {"SLURM_ARRAY_TASK_ID": "3"}
    words = subprocess.check_output(["/bin/sh", "-c", printing], env=task, text=True).splitlines()
    args = build_parser().parse_args(words[2:])
    assert (args.out, args.runs, args.seeds) == (out, ["geometric-likelihood-1"], [2])


def test_a_task_trains_by_srun_and_is_requeued_on_the_warning(
    slurm, data, cli_error, monkeypatch, tmp_path
):
    for name, value in ("JOB_ID", "57"), ("ARRAY_JOB_ID", "50"), ("ARRAY_TASK_ID", "6"):
        monkeypatch.setenv(f"SLURM_{name}", value)
    commands = []

    def execute(command):
        commands.append(command)
        signal.raise_signal(signal.SIGUSR1)
        return 143

    monkeypatch.setattr(running, "execute", execute)
    handler = signal.getsignal(signal.SIGUSR1)
    try:
        flags = "--runs aligned --nodes 2 --gpus 4 --in-slurm"
        cli_error("recipe", ADAPTIVE, data, tmp_path / "out", flags)
    finally:
        signal.signal(signal.SIGUSR1, handler)
    (command,) = commands
    assert command[:2] == ["srun", "--ntasks=2"]
    assert {"--nnodes=2", "--nproc-per-node=4", "--rdzv-endpoint=node7:20057"} <= set(command)
    assert slurm()[-1] == ["requeue", "50_6"]
