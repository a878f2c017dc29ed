"""Gather the runs of a recipe into the paper's tables, beside the published figures."""

import argparse
from pathlib import Path

from depthplug.base.outputs import write_text

_ENDINGS = {".tex": "latex", ".csv": "csv"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", type=Path, help="the folder of `depthplug recipe`")
    parser.add_argument(
        "--format",
        choices=["markdown", "latex", "csv"],
        help="default: by the ending of --out, else markdown",
    )
    parser.add_argument("--out", type=Path, help="a file (default: standard output)")
    parser.add_argument("--plot", type=Path, help="a PNG file for a sweep's loss by aspect ratio")


def run(args: argparse.Namespace) -> None:
    from depthplug.evaluation.paper_tables import render
    from depthplug.evaluation.results import Results

    kind = args.format or _ENDINGS.get(args.out.suffix.lower() if args.out else "", "markdown")
    results = Results(args.experiment)
    text = render(results, kind)
    if args.plot is not None:
        from depthplug.evaluation.sweep_plot import plot_sweep

        plot_sweep(results, args.plot)
    if args.out is None:
        print(text, end="")
    else:
        write_text(args.out, text)
