"""`depthplug serve` in int8 under load: its latency and BLEU, its capacity, and its endurance.

Each request is a line of the text. The load generator shares the machine, so use an idle one.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import sacrebleu
import torch
import uvloop
from load import Outcome, Server, arrivals, serving
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from timing import add_common_arguments, report

import depthplug
from depthplug.evaluation.selection import at_full_depth, fixed_rows
from depthplug.formats.opening import read_model
from depthplug.text.lines import read_columns

Row = dict[str, Any]
_WARMING_SECONDS = 2
_CLEAN: dict[str, set[int | None]] = {
    "plain": {200, 429},
    "malformed": {400, 429},
    "left": {200, 429, None},
}
_HOPELESS = 3  # times the target. A higher load is then not tried.


def ours(args: argparse.Namespace, *flags: object) -> AbstractContextManager[Server]:
    start = "-m", "depthplug", "serve", args.model, "--precision", "int8", "--port", 0
    return serving(*start, *flags, *(["--max-len-b", args.max_len_b] if args.max_len_b else []))


def systems(args: argparse.Namespace, scratch: Path) -> dict[str, AbstractContextManager[Server]]:
    grid = json.loads(args.frontier.read_bytes())
    full = at_full_depth(fixed_rows(grid))[::-1]
    beams = {**grid, "cells": grid["cells"][:1], "other_beams": [x for x in full if "beam" in x]}
    (scratch / "beams.json").write_text(json.dumps(beams))
    target = "--max-p95-latency", args.target, "--frontier"
    found = {
        "fixed": ours(args, "--beam", args.beam),
        "following by beam": ours(args, *target, scratch / "beams.json"),
        "following by beam and depth": ours(args, *target, args.frontier),
    }
    if args.original:
        from ctranslate2.converters import TransformersConverter

        folder, threads = read_model(args.original).path, torch.get_num_threads()
        TransformersConverter(str(folder)).convert(str(scratch / "peer"), quantization="int8")
        given = scratch / "peer", folder / "tokenizer.json", args.prompt, args.beam, threads
        for replicas in {1, threads}:
            name = f"CTranslate2, {replicas} x {threads // replicas} threads"
            found[name] = serving(Path(__file__).with_name("peer_server.py"), *given, replicas, 32)
    return found


def latencies(args: argparse.Namespace, sources: list[str], references: list[str]) -> Iterator[Row]:
    """The systems take turns at each load, so that a slow spell of the machine hits them alike."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        started = {x: stack.enter_context(one) for x, one in systems(args, Path(scratch)).items()}
        for rate in args.rates:
            for name, server in list(started.items()):
                uvloop.run(arrivals(server, sources, rate, min(_WARMING_SECONDS, args.seconds)))
                found = uvloop.run(arrivals(server, sources, rate, args.seconds))
                yield (row := {"system": name, "load": rate, **summary(found, references)})
                if row["p95 ms"] > _HOPELESS * args.target:
                    del started[name]


def summary(outcomes: Sequence[Outcome], references: Sequence[str]) -> Row:
    answered = [one for one in outcomes if one.status == 200]
    median, p95 = numpy.percentile([1000 * one.seconds for one in answered], [50, 95])
    texts = [one.answer["translatedText"] for one in answered]
    settings = Counter(
        "{encoder_depth}+{decoder_depth}b{beam}".format_map(one.answer["setting"])
        for one in answered
        if "setting" in one.answer
    )
    return {
        "median ms": round(median),
        "p95 ms": round(p95),
        "refused": len(outcomes) - len(answered),
        "BLEU": round(
            sacrebleu.corpus_bleu(texts, [[references[x.line] for x in answered]]).score, 2
        ),
        "settings": " ".join(
            f"{x} {count / len(answered):.0%}" for x, count in settings.most_common()
        ),
    }


def overload(args: argparse.Namespace, sources: list[str]) -> Iterator[Row]:
    """At a share of `translate`'s own rate, with that command's outputs as the truth."""
    translator = depthplug.load(args.model, device=args.device, precision="int8")
    translate = partial(translator.translate, beam=args.beam, max_len_b=args.max_len_b)
    expected, started = translate(sources), time.perf_counter()  # That has warmed it up.
    offline = len(translate(sources * 3)) / (time.perf_counter() - started)
    rounds = [
        (1.25, args.seconds, 0.0),
        *[(2, 60 * min(args.minutes, 1), 0.1)] * int(-(-args.minutes // 1)),
    ]
    with ours(args, "--beam", args.beam) as server:
        for share, seconds, hostile in rounds:
            found = uvloop.run(arrivals(server, sources, share * offline, seconds, hostile))
            answered = [one for one in found if one.status == 200]
            steady = sum(seconds / 4 < one.ended <= seconds for one in answered) / (0.75 * seconds)
            yield {
                "offline lines/s": round(offline, 1),
                "load over offline": share,
                "answers over offline": round(steady / offline, 2),
                "requests": len(found),
                "answered": len(answered),
                "left or malformed": sum(one.kind != "plain" for one in found),
                "unlike translate": sum(
                    x.answer["translatedText"] != expected[x.line] for x in answered
                ),
                "unclean": sum(one.status not in _CLEAN[one.kind] for one in found),
                "MB": server.megabytes,
            }


def plot(rows: Sequence[Row], args: argparse.Namespace) -> None:
    latency, bleu = (figure := Figure((10, 4), layout="constrained")).subplots(1, 2, sharex=True)
    for name in dict.fromkeys(one["system"] for one in rows):
        own = [one for one in rows if one["system"] == name]
        for axes, key in (latency, "p95 ms"), (bleu, "BLEU"):
            axes.plot([one["load"] for one in own], [one[key] for one in own], "o-", label=name)
    latency.axhline(args.target, color="grey", linestyle=":", label="target")
    latency.set(
        yscale="log", xlabel="Requests a second", ylabel="95th percentile of the latency, ms"
    )
    latency.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    latency.yaxis.set_major_formatter("{x:,.0f}")
    latency.yaxis.set_minor_formatter("")
    bleu.set(xlabel="Requests a second", ylabel="BLEU")
    figure.legend(*latency.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(args.plot, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    add = parser.add_argument
    add("model", type=Path, help="for one language pair")
    add("--source", type=Path, required=True)
    add("--reference", type=Path, required=True)
    add("--beam", type=int, default=4, help="of the fixed setting")
    add("--lines", type=int, default=500, help="evenly spaced, and sent again and again")
    add("--seconds", type=float, default=20, help="of each load")
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("--frontier", type=Path, help="a grid.json: measure latency against load")
    either.add_argument("--minutes", type=float, help="saturate it, and then overload it so long")
    add("--target", type=float, default=500, help="milliseconds at the 95th percentile")
    add("--rates", type=float, nargs="+", default=[10, 20, 30, 45, 60, 75, 100, 150, 200, 250])
    add("--original", help="the same model from Hugging Face, for CTranslate2")
    add("--prompt", default="translate English to German: ", help="for CTranslate2")
    add("--max-len-b", type=int)
    add("--plot", type=Path)
    args = parser.parse_args()
    columns = read_columns([args.source, args.reference])
    sources, references = (one[:: max(len(one) // args.lines, 1)] for one in columns)
    if args.frontier is None:
        report(overload(args, sources), args)
        return
    rows = report(latencies(args, sources, references), args)
    if args.plot:
        plot(rows, args)


if __name__ == "__main__":
    main()
