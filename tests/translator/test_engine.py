"""The engine in a process that cannot import fairseq."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import depthplug
from tests.helpers import ROOT, environment, lines_of, run

PROGRAM = """
import json, logging, sys, warnings
sys.modules.update(dict.fromkeys(["fairseq", "omegaconf", "hydra"]))
import torch

def state():
    allowed = set(torch.serialization.get_safe_globals())
    backends = torch.backends.cuda.cudnn_sdp_enabled(), torch.get_num_threads()
    logs = logging.root.handlers[:], logging.root.level, warnings.filters[:]
    return sys.excepthook, allowed, backends, logs, torch.get_rng_state().tolist()

torch.serialization.add_safe_globals([__import__("argparse").Namespace])
before = state()
import depthplug
ours, stock, data, corpus = sys.argv[1:]
lines = open(f"{corpus}/test.de", encoding="utf-8").read().splitlines()
found = [depthplug.load(ours).translate(lines), depthplug.load(stock, data=data).translate(lines)]
assert state() == before

from depthplug.cli.main import main
text = f"--source {corpus}/test.de --reference {corpus}/test.en"
few = f"{text} --max-len-b 3 --beam 1"
for command in (
    f"average {ours} {ours} --out mean.pt",
    "export mean.pt --format depthplug --precision int8 --out model",
    f"translate model --input {corpus}/test.de --output out.en",
    f"grid model {few} --encoder-depth 3 --latency-lines 2 --out grid",
    f"tune model {few} --max-average-exit 3 --exit-policy fixed --latency-lines 0 --out tune",
    f"selector model {few} --out selector.json",
    f"exits model --source {corpus}/test.de --exit-policy random --max-len-b 3 --out exits",
    f"score {stock} --data {data} {text}",
    f"probe model {text} --probes norms gradients --stack decoder --out probe",
    f"compare out.en out.en --reference {corpus}/test.en --samples 2",
    "export mean.pt --format ctranslate2 --out peer",
    f"translate v1/nxm.pt --input v1/raw/test.de --output v1.en --max-len-b 3",
):
    assert main(command.split()) == 0, command
assert main("export mean.pt --format fairseq --out stock".split()) == 1
print(json.dumps(found))
"""


@pytest.mark.usefixtures("warm")
def test_all_that_only_decodes_runs_and_leaves_the_process_alone(
    checkpoint, stock_checkpoint, data, corpus, translator, sources, tmp_path
):
    shutil.unpack_archive(ROOT / "tests/formats/v1.tar.xz", tmp_path / "v1")
    paths = checkpoint, stock_checkpoint, data, corpus
    (tmp_path / "program.py").write_text(PROGRAM)
    done = run(Path(sys.executable), "program.py", *paths, cwd=tmp_path)
    expected = [one.translate(sources) for one in (translator, depthplug.load(paths[1], data=data))]
    assert json.loads(done.stdout.splitlines()[-1]) == expected
    assert "fairseq is missing" in done.stderr.splitlines()[-1]
    assert len(lines_of(tmp_path / "out.en")) == len(sources)


@pytest.mark.script
def test_the_gpu_script_needs_nothing_but_pytorch(tmp_path):
    """On the CPU, with every other library of ours out of reach."""
    hidden = "fairseq omegaconf pytest regex safetensors sentencepiece tabulate tqdm yaml zlib_ng"
    for name in hidden.split():
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name='{name}')")
    variables = environment(PYTHON=sys.executable, PYTHONPATH=str(tmp_path))
    done = run(
        ROOT / "scripts/gpu.sh", "--rehearse --stages engine --out", tmp_path / "out", env=variables
    )
    assert "OK (skipped=2)" in done.stdout
    assert done.stdout.count("| 6+") == 16
