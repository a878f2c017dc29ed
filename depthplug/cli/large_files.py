"""`translate` from a file to a file, which can resume, and can run on several ranks or devices."""

import argparse
import hashlib
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError, flag
from depthplug.base.outputs import descriptor_of
from depthplug.bulk.ranks import Rank
from depthplug.cli.overwrites import inputs
from depthplug.runs.folder import fingerprint
from depthplug.runs.processes import started
from depthplug.text.lines import STDIN

if TYPE_CHECKING:
    from depthplug.translator.api import Translator

# These change no output, or are known by their effect.
_FREE = {"input", "output", "checkpoint", "device", "threads", "batch_size", "precision", "fp16"}


def are_files(args: argparse.Namespace) -> bool:
    """Whether the input can be read twice, and the output replaced."""
    if args.input == STDIN or args.output in (None, STDIN) or not args.input.is_file():
        return False
    return not args.output.exists() or (args.output.is_file() and not descriptor_of(args.output))


def identity(args: argparse.Namespace, translator: "Translator") -> dict[str, object]:
    """All that decides the output, but for the input."""

    def contents(name: str) -> str:
        own = argparse.Namespace(**{name: vars(args)[name]})
        return fingerprint(sorted(x for x in inputs(own) if isinstance(x, Path) and x.is_file()))

    # A name on the hub has no files here, and may come to mean other weights.
    vectors = (one for one in translator.model.parameters() if one.dim() == 1 and not one.is_meta)
    weights = hashlib.sha256(b"".join(x.detach().float().cpu().numpy().tobytes() for x in vectors))
    found: dict[str, object] = {
        "--precision": str(translator.model.precision),
        "model": contents("checkpoint") + weights.hexdigest(),
    }
    for name, value in vars(args).items():
        if name not in _FREE and isinstance(value, str | float | int | list | Path | None):
            found[flag(name)] = contents(name) if isinstance(value, Path) else value
    return found


def own_device(given: str | None, rank: Rank) -> str | None:
    """One of a list, or without any this rank's GPU."""
    if given is not None:
        return (devices := given.split(","))[rank.local % len(devices)]
    if rank.size == 1:
        return None
    import torch

    count = torch.cuda.device_count()
    return f"cuda:{rank.local % count}" if count else None


def run_on_devices(args: argparse.Namespace) -> None:
    """The same command, as one rank for each."""
    if not are_files(args):
        raise DepthplugError(f"--device {args.device} needs files as --input and --output")
    count, command = len(args.device.split(",")), [sys.executable, "-m", "depthplug", *args.argv]
    threads = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // count, 1)), **os.environ}
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(
                started(command, 5, variables=threads | Rank(x, count, x).variables)
            )
            for x in range(count)
        ]
        if status := max((one.wait() for one in ranks), key=abs):
            raise DepthplugError(f"a device's process has ended with status {status}")
