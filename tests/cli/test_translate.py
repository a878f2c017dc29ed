import gzip
import json
import os
import subprocess
import sys
import threading
from argparse import Namespace
from pathlib import Path

import pytest
import torch

from tests.helpers import ROOT, arguments, environment, read_checkpoint, run

DEPTHPLUG = Path(sys.executable), "-m depthplug"


def test_standard_output_holds_one_line_per_line_and_nothing_else(checkpoint, translator, sources):
    lines = [sources[0], "", f"{sources[1]}\u2028", "  ", sources[2]]
    content = gzip.compress("\r\n".join(lines).encode("utf-16"))
    flags = "--encoder-depth 2 --decoder-depth 1 --beam 2 --threads 1 --device cpu"
    done = run(
        *DEPTHPLUG, "translate", checkpoint, flags, stdin=content, env=environment(LC_ALL="C")
    )
    a, b, c = translator.translate(sources[:3], encoder_depth=2, decoder_depth=1, beam=2)
    assert done.stdout == f"{a}\n\n{b} \n\n{c}\n"
    assert done.stderr == ""


def test_batch_size_1_answers_each_line_and_a_closed_pipe_is_quiet(checkpoint, translator, sources):
    command = arguments(*DEPTHPLUG, "translate", checkpoint, "--batch-size 1")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes, env=environment(), encoding="utf-8") as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        try:
            for line in "", *sources[:2]:
                print(line, file=process.stdin, flush=True)
                assert process.stdout.readline() == translator.translate([line])[0] + "\n"
            process.stdout.close()
            print(sources[0], file=process.stdin, flush=True)
            assert process.stderr.read() == ""
        finally:
            watchdog.cancel()
    assert process.returncode == 141


def test_help_and_path_import_nothing_heavy():
    code = (
        "import sys; from depthplug.cli.main import build_parser, main; "
        "build_parser().format_help(); main(['path']); "
        "assert not {'torch', 'fairseq', 'numpy', 'matplotlib', 'sacrebleu'} & set(sys.modules)"
    )
    assert run(Path(sys.executable), "-c", Path(code)).stdout == f"{ROOT / 'depthplug'}\n"


def test_a_failure_leaves_the_old_output(cli, cli_error, checkpoint, tmp_path):
    (tmp_path / "in").write_bytes(b"Der Hund.\n" * 3 + "Größe\n".encode("cp1252"))
    (tmp_path / "out").write_text("old")
    command = "translate", checkpoint, "--input", tmp_path / "in", "--output", tmp_path / "out"
    assert "in, line 4: not valid utf-8" in cli_error(*command, "--batch-size 1")
    assert (tmp_path / "out").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2
    cli(*command, "--encoding cp1252")
    assert (tmp_path / "out").read_text().count("\n") == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--encoder-depth 0", "--encoder-depth 0 is out of range: this model allows 1 to 3"),
        ("--decoder-depth 4", "--decoder-depth 4 is out of range: this model allows 1 to 3"),
        ("--decoder-depth two", "--decoder-depth: invalid int value: 'two'"),
        ("--beam 0", "--beam 0: must be a whole number, 1 or more"),
        ("--batch-size -1", "--batch-size -1: must be"),
        ("--threads 0", "--threads 0: must be"),
        ("--temperature 0", "--temperature 0.0: must be a number from"),
        ("--min-len 9 --max-len-b 3", "--min-len 9 is above the length limit of 3"),
        ("--device cuda:99", "--device cuda:99 is not available"),
        ("--device toaster", "--device toaster is not available"),
        ("--fp16 --precision bf16", "--precision bf16 cannot be combined with --fp16"),
        ("--beam 2 --beam 3", "--beam is given twice, as 2 and 3"),
        ("--nbest 6", "--nbest 6 needs a beam as wide"),
        ("--nbest 2 --show-exits", "--show-exits cannot be combined with --nbest"),
        ("--seed 3", "--seed 3 has no effect without --exit-policy random"),
        ("--unnormalized --lenpen 2", "--lenpen 2.0 has no effect with --unnormalized"),
        ("--columns 1,2", "--columns has no effect"),
        ("--tokenized", "--tokenized needs a model with a tokeniser"),
        ("-s en", "was trained with de"),
        ("--data nowhere", "nowhere: no such folder"),
    ],
)
def test_bad_flags(cli_error, checkpoint, corpus, flags, message):
    assert message in cli_error("translate", checkpoint, "--input", corpus / "test.de", flags)


def test_nbest_lists_as_lines_and_as_json(cli, translator, checkpoint, corpus, sources):
    command = "translate --nbest 2", checkpoint, "--input", corpus / "test.de"
    expected = translator.translate(sources, nbest=2)
    rows = [f"{i}\t{score:.4f}\t{text}" for i, best in enumerate(expected) for text, score in best]
    assert cli(*command).splitlines() == rows
    record = json.loads(cli(*command, "--json").splitlines()[0])
    assert record["nbest"] == [{"text": x.text, "score": round(x.score, 4)} for x in expected[0]]
    assert record["score"] == record["nbest"][0]["score"]


class Hostile:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_bad_checkpoints(cli_error, checkpoint, stock_checkpoint, tmp_path):
    path, state = tmp_path / "model.pt", read_checkpoint(checkpoint)

    def error(content):
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            torch.save(content, path)
        return cli_error("translate", path)

    assert "No such file" in cli_error("translate", path)
    assert "is a folder without a model.json" in cli_error("translate", tmp_path)
    assert "cannot read nowhere: No such" in cli_error("translate", checkpoint, "--input nowhere")
    assert "pass --data" in cli_error("translate", stock_checkpoint)
    for content in b"", b"Ein Hund.\n", checkpoint.read_bytes()[:-100]:
        assert f"{path}: cannot read the checkpoint" in error(content)
    for content in torch.zeros(2), state["model"]:
        assert "not a fairseq checkpoint" in error(content)
    assert "not safe to load" in error({**state, "extra_state": Hostile(tmp_path / "ran")})
    assert not (tmp_path / "ran").exists()
    lstm = {**state["cfg"], "model": Namespace(arch="lstm")}
    assert "architecture 'lstm' is not supported" in error({**state, "cfg": lstm})
    del state["model"]["decoder.layers.1.fc1.bias"]
    assert "for decoder.layers.1.fc1.bias it has nothing" in error(state)
    state["task_state"]["depthplug"]["format_version"] = 99
    assert "has format version 99" in error(state)
