"""What the benchmarks share: their flags, ratios and report."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

import torch
from tabulate import tabulate

from depthplug.base.outputs import write_json
from depthplug.evaluation.machine import describe_machine
from depthplug.nn.decoder import Decoder


def add_common_arguments(parser: argparse.ArgumentParser, *, rounds: bool = True) -> None:
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    if rounds:
        parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="also write the results to this file")


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    """For a benchmark in which a trained model translates a text."""
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--source", type=Path, required=True, help="raw text")
    parser.add_argument("--max-len-b", type=int, default=200)


def synchronize(device: str) -> None:
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)


def cache_bytes(decoder: Decoder) -> int:
    """Of one target token's keys and values."""
    (cache := decoder.new_cache(1)).reserve(1)
    return cache.own.nbytes // cache.room


def median_ratio(above: list[float], below: list[float]) -> float:
    """Over rounds, each of which timed both, so that a slow spell of the machine cancels."""
    return round(median(a / b for a, b in zip(above, below, strict=True)), 2)


def ratios_in_turns(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each system's seconds over the first one's, after a round that warms up."""
    found = [[timer() for timer in timers.values()] for _ in range(rounds + 1)][1:]
    columns = list(map(list, zip(*found, strict=True)))
    return {name: median_ratio(one, columns[0]) for name, one in zip(timers, columns, strict=True)}


def report(rows: Iterable[dict[str, Any]], args: argparse.Namespace) -> list[dict[str, Any]]:
    """The file is written after each row, so a run that is stopped keeps what it has."""
    machine, done = describe_machine(torch.device(args.device)), []
    for row in rows:
        done.append(row)
        if args.json:
            settings = {key: x for key, x in vars(args).items() if not isinstance(x, Path)}
            write_json(args.json, {"machine": machine, "settings": settings, "results": done})
    print(machine, tabulate(done, "keys", tablefmt="github"), sep="\n\n")
    return done
