"""Refusing, for every command, an output that would replace one of its inputs."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from depthplug.base.errors import DepthplugError, flag
from depthplug.base.outputs import same_file
from depthplug.text.lines import COMPRESSED, STDIN

_OUTPUTS = "out", "output", "plot"
# What commands read in a data folder or a --save-dir, and in an experiment.
_READ_IN_FOLDERS = (
    *("dict*.txt", "*.model", "*.spm", "*code", "*codes", "*codes.*", "pipeline.json"),
    *("*.bin", "*.idx", "model.json", "model.safetensors", "policy*.json"),
    *(
        "*config.json",
        "tokenizer.json",
        "*vocab*.json",
        "merges.txt",
        "*.safetensors",
        "*.subwords",
    ),
    *("checkpoint[0-9.]*.pt", "checkpoint_[0-9]*.pt", "checkpoint_last.pt", "checkpoint_best.pt"),
)
_READ_IN_EXPERIMENTS = (
    "experiment.json",
    "grid.json",
    "text/*",
    "*/seed-*/**/*.json",
    "*/seed-*/**/*.txt",
)


def check_outputs(args: argparse.Namespace) -> None:
    """Every path among the arguments is an input, but for those of `_OUTPUTS`."""
    written: dict[Path | int, str] = {1: "standard output"}
    for name in _OUTPUTS:
        if (path := vars(args).get(name)) not in (None, STDIN):
            if name != "output" and path.suffix.lower() in COMPRESSED:
                raise DepthplugError(f"{flag(name)} {path}: this is not written compressed")
            for other, described in written.items():
                if isinstance(other, Path) and other.resolve() == path.resolve():
                    raise DepthplugError(f"{flag(name)} and {described} are one file")
            for file in args.report.files(path) if "report" in args else [path]:
                written[file] = f"{flag(name)} {path}"
    every = list(inputs(args))
    if every.count(0) > 1:
        raise DepthplugError("standard input can be read only once: name a file in place of -")
    for read in every:
        for file, described in written.items():
            if same_file(read, file):
                what = "the standard input" if read == 0 else f"the input {read}"
                raise DepthplugError(f"{described} would overwrite {what}: choose another")


def inputs(args: argparse.Namespace) -> Iterator[Path | int]:
    """The paths that a command may read, and 0 for the standard input."""
    for name, value in vars(args).items():
        for path in value if isinstance(value, list) else [value]:
            if name in _OUTPUTS or not isinstance(path, Path):
                continue
            yield 0 if path == STDIN else path
            if path.is_dir():
                patterns = _READ_IN_EXPERIMENTS if name == "experiment" else _READ_IN_FOLDERS
                yield from (one for pattern in patterns for one in path.glob(pattern))
