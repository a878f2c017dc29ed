"""Set a recipe's runs beside the published figures, or a grid for a paper."""

import argparse
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_text
from depthplug.base.records import stored_record
from depthplug.cli import model_flags, scored_text

_ENDINGS = {".tex": "latex", ".csv": "csv"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "experiment", type=Path, help="the folder of `depthplug recipe` or of `depthplug grid`"
    )
    parser.add_argument(
        "--format",
        choices=["markdown", "latex", "csv"],
        help="default: by the ending of --out, else markdown",
    )
    parser.add_argument("--out", type=Path, help="a file (default: standard output)")
    scored_text.add_metric(parser, "the grid's, or bleu")
    model_flags.add_user_dir(parser)
    parser.add_argument(
        "--plot",
        type=Path,
        help="a PDF, SVG or PNG file for a grid's scores by seconds, or a sweep's loss by shape",
    )


def _of_grid(path: Path, kind: str, plot: Path | None, metric: str | None) -> str:
    from depthplug.evaluation.decoding import FORMAT_VERSION
    from depthplug.evaluation.selection import ranked_by
    from depthplug.reports import grid_paper

    with stored_record(path, FORMAT_VERSION) as stored:
        if metric is not None and metric not in (known := stored["signatures"]):
            raise DepthplugError(f"it has only {', '.join(known)}: give `grid` --metric {metric}")
        report = stored if metric is None else ranked_by(stored, metric)
        text = grid_paper.render(report, kind)
    if plot is not None:
        grid_paper.plot(report, plot)
    return text


def _of_experiment(folder: Path, kind: str, plot: Path | None, metric: str | None) -> str:
    from depthplug.reports.paper_tables import render
    from depthplug.reports.results import Results

    text = render(results := Results(folder, metric), kind)
    if plot is not None:
        from depthplug.reports.sweep_plot import plot_sweep

        plot_sweep(results, plot)
    return text


def run(args: argparse.Namespace) -> None:
    kind = args.format or _ENDINGS.get(args.out.suffix.lower() if args.out else "", "markdown")
    folder = args.experiment
    if (folder / "grid.json").is_file() and not (folder / "experiment.json").exists():
        text = _of_grid(folder / "grid.json", kind, args.plot, args.metric)
    else:
        text = _of_experiment(folder, kind, args.plot, args.metric)
    if args.out is None:
        print(text, end="")
    else:
        write_text(args.out, text)
