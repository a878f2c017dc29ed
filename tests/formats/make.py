"""Writes the fixture of a new format version: `python -m tests.formats.make OUT.tar.xz`.

One whose name starts with "export" holds exported folders and a policy file instead.

It holds what that version stores in a new way, and the fixtures of earlier versions, which stay as
they are, hold the other kinds of model. All text is from the generated corpus.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import torch

import depthplug
from depthplug.cli.main import main
from depthplug.formats.checkpoint import Checkpoint
from depthplug.search.policy import Policy
from depthplug.translator.loading import load_monolingual
from tests.helpers import OURS, arguments, fairseq_train, write_short_corpus

ONE = "--{0}-layers 2 --{0}-embed-dim 8 --{0}-ffn-embed-dim 8 --{0}-attention-heads 2"
ENCODER, DECODER = ONE.format("encoder"), ONE.format("decoder")
SMALLEST = f"{OURS} {ENCODER} {DECODER}"
TEXT = "--tokens-per-sample 32 --criterion latent_depth_loss"
MODELS = {
    "nxm": ("data", SMALLEST),
    "halting": (
        "data",
        f"{SMALLEST} --criterion exit_oracle_loss --halting geometric --exit-untied",
    ),
    "pairs": (
        "data",
        f"{SMALLEST} --task depth_multilingual_translation --lang-pairs de-en,en-de "
        "--criterion latent_depth_loss --latent-layers both",
    ),
    "lm": (
        "english",
        f"--task depth_language_modeling --arch depth_transformer_lm {DECODER} {TEXT} "
        "--latent-layers decoder",
    ),
}
GREEDY = "--beam 1 --max-len-b 4"
PAIR = "--source raw/test.de --reference raw/test.en"


def command(*parts):
    assert main(arguments(*parts)) == 0


def prepare():
    write_short_corpus(Path("raw"), 60, 6)
    splits = "--train raw/train --valid raw/valid"
    command("prepare -s de -t en --vocab-size 340 --tokenizer moses --out data", splits)
    return splits


def readings():
    """The commands whose results a later release must repeat."""
    for name, (data, _) in MODELS.items():
        own = f"{name}.pt" + " -t en" * (name == "pairs")
        text = PAIR if data == "data" else "--input raw/test.en"
        yield f"score {own} {text}"
    for flags in (
        "nxm.pt --decoder-depth 1",
        "nxm.pt --shortlist shortlist.json",
        "nxm.pt --policy-file selector.json",
        "halting.pt --policy-file policy.json",
        "pairs.pt -t de",
    ):
        yield f"translate {flags} --input raw/test.de --json {GREEDY}"


def read(line, scratch):
    """What a command gives, as text that must be equal and numbers that must be close."""
    if line.endswith(".pt"):  # `score` will not do, as the fairseq builds draw other masks.
        model, _ = load_monolingual(Checkpoint.read(Path(line)), "cpu")
        return [], model(torch.tensor([[0, 5, 9, 2]]))[0][0, :, 4:8].flatten().tolist()
    is_score = line.startswith("score")
    command(line, "--out" if is_score else "--bare --output", scratch)
    if is_score:
        return [], [json.loads(scratch.read_bytes())["nll"]]
    rows = [json.loads(one) for one in scratch.read_text("utf-8").splitlines()]
    return [[one["symbols"], one["exits"]] for one in rows], [
        p for one in rows for p in one["probabilities"]
    ]


def anonymous(entry):
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return entry


def make_exports(out):
    shutil.unpack_archive(Path(__file__).with_name("v2.tar.xz"))
    setup = "--beam 2 --max-len-b 4 --precision int8 --shortlist shortlist.json --latency-lines 0"
    command("tune halting.pt --max-average-exit 2 --exit-policy learned --out best", PAIR, setup)
    command("export halting.pt --format depthplug --policy-file best/policy.json --out tuned")
    command("export pairs.pt --format depthplug --decoder-depth 1 --out cut")
    command("export nxm.pt --format depthplug --precision fp16 --out half")
    models = "tuned", "cut -t de", "half", "tuned --policy-file best/policy.json"
    rest = "--precision fp32 --input raw/test.de --json --max-len-b 4"  # The same on every CPU
    lines = [f"translate {one} {rest}" for one in models]
    Path("expected.json").write_text(json.dumps({one: read(one, Path("scratch")) for one in lines}))
    write_archive(out, "tuned", "cut", "half", "best/policy*", "expected.json", "raw/test.de")


def write_archive(out, *patterns):
    with tarfile.open(out, "w:xz") as archive:
        for path in sorted(one for pattern in patterns for one in Path().glob(pattern)):
            archive.add(path, filter=anonymous)


def make(out):
    depthplug.register()
    splits = prepare()
    for name, (data, flags) in MODELS.items():
        if not Path(data).exists():
            command("prepare -s en --only-source --like nxm.pt --out english", splits)
        last = fairseq_train(data, Path("run", name), flags, "--max-update 20 --lr 0.03")
        if name == "nxm":  # This one keeps its optimiser.
            last.rename("nxm.pt")
        else:
            command("average", last, f"--out {name}.pt")
    command("shortlist data --frequent 10 --per-token 2 --out shortlist.json")
    command("selector nxm.pt --out selector.json", PAIR, GREEDY)
    Policy(exit_policy="learned", exit_thresholds=(0.6,)).write(Path("policy.json"), {})
    expected = {line: read(line, Path("scratch")) for line in readings()}
    Path("expected.json").write_text(json.dumps({"resume": SMALLEST, "readings": expected}))
    write_archive(out, "*.pt", "*.json", "data", "raw/test.*")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # Checkpoints record their paths.
        (make_exports if target.name.startswith("export") else make)(target)
