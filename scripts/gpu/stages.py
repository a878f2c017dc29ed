"""The commands of each stage on a GPU. A word in braces is a folder of the run."""

from typing import NamedTuple

MOST_SECONDS = 470


class Command(NamedTuple):
    """The arguments of Python, and what follows them in full and in a rehearsal."""

    words: str
    full: str = ""
    rehearsed: str = ""


def _benchmark(name: str, flags: str, result: str, full: str, rehearsed: str) -> Command:
    words = f"scripts/benchmarks/{name}.py {flags} --device {{device}} --json {{out}}/{result}.json"
    return Command(words, full, rehearsed)


_WITH_DEVICES = (
    "tests/gpu/test_plugin.py tests/kernels/test_plain.py tests/losses tests/models tests/nn"
)
_SMALL = "--types 300 --width 16 --length 4"
_BASE = "--width 512 --fp16"
_SHORT = "--width 16 --max-tokens 100 --steps 1 --rounds 1"

STAGES = {
    "engine": [
        Command("-m unittest tests.gpu.test_engine"),
        Command("scripts/benchmarks/steps.py --device {device}", "", f"{_SMALL} --rounds 1"),
    ],
    "plugin": [Command(f"-m pytest -q -m gpu -p no:cacheprovider {_WITH_DEVICES}", "-n 4")],
    "decoding": [
        _benchmark(
            "decoding",
            "--decoder-depths 6 --beams 1 4 --keep-workers --pause 0",
            "decoding",
            "--precisions fp16 --batch-sizes 1 32 512",
            f"--precisions fp32 --batch-sizes 1 4 {_SMALL} --rounds 1 --no-tuning",
        )
    ],
    "training": [
        _benchmark(
            "training",
            "{data}",
            f"training-{tokens}",
            f"{_BASE} --max-tokens {tokens} --steps 10",
            _SHORT,
        )
        for tokens in (4096, 16384)
    ],
    "profile": [
        _benchmark(
            "profiles", "{data}", "profile", "--precision fp16", f"{_SMALL} --max-tokens 100"
        )
    ],
    "iwslt15": [
        Command(
            "-m depthplug train {data} --out {model} --device {device} --tokenized",
            "--minutes 6.5",
            "--updates 2 --encoder-embed-dim 16 --encoder-layers 1 --decoder-layers 1",
        ),
        Command(  # The grid of `train` may have had no time for every line.
            "-m depthplug grid {model} --source {data}/text/test.{source} --tokenized "
            "--reference {data}/text/test.{target} --device {device} --other-beams none "
            "--latency-lines 0 --out {out}/iwslt15-test",
            "--cells 6+2",
            "--max-len-b 3",
        ),
    ],
    "text": [
        _benchmark(
            "commands",
            "{model} --source {data}/text/valid.{source}",
            "text",
            "--precision fp16 --copies 4 --batch-sizes 32 512 --rounds 1",
            "--lines 4 --max-len-b 3 --beams 4 --rounds 1",
        )
    ],
}
