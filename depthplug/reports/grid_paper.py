"""A `grid.json` for a paper: its table, and score against seconds, each with its method."""

import csv
import io
import textwrap
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from depthplug.evaluation.selection import Row, at_full_depth, fixed_rows, metric_of, row_name
from depthplug.evaluation.significance import format_p, metric_title
from depthplug.reports.plots import label_points, write_figure
from depthplug.reports.typesetting import escape_csv, latex, markdown

_COSTS = (
    *("average_exit", "flops_per_token", "seconds", "seconds_interval", "speedup"),
    *("latency", "p95_latency"),
)
_POLICY_MARKERS = "*XPD^v"


def _settings(values: Row) -> str:
    """By the names of their flags. Those that are off are left out."""
    named = {"precision" if x == "dtype" else x.replace("_", "-"): one for x, one in values.items()}
    return ", ".join(
        name if one is True else f"{name} {one}"
        for name, one in named.items()
        if one is not None and one is not False
    )


def _policy_name(number: int, policy: Row) -> str:
    return f"{policy['exit_policy']} ({number})"


def _named_rows(report: Row) -> list[tuple[str, Row]]:
    policies = enumerate(report.get("policies", ()), 1)
    cells = [(row_name(one), one) for one in fixed_rows(report)]
    return cells + [(_policy_name(number, one), one) for number, one in policies]


def _figures(report: Row) -> list[str]:
    metrics = dict.fromkeys(["bleu", "chrf", *report["signatures"]])
    return [*(one + end for one in metrics for end in ("", "_interval", "_p_value")), *_COSTS]


def caption(report: Row) -> str:
    measured = *_figures(report), "tokens_per_second", "at_length_limit", "file"
    title = metric_title(metric := metric_of(report))
    own = (
        {x: y for x, y in one.items() if x not in measured} for one in report.get("policies", ())
    )
    policies = (f" Policy {number}: {_settings(one)}." for number, one in enumerate(own, 1))
    beams = ", and bK a beam of K" * bool(report.get("other_beams"))
    return (
        f"{report['label']}, {report['sentences']} sentences. n+m is n encoder and m decoder "
        f"layers{beams}. Search: {_settings(report['settings'])}.{''.join(policies)} Intervals "
        f"are 95% bootstrap intervals, of {title} over the sentences, and of the seconds beside "
        "full depth's over the parts of the text. p is from the paired test against full depth. "
        f"{title}: {report['signatures'][metric]}. Timed on: {report['machine']}."
    )


def _with_interval(row: Row, name: str) -> str:
    interval = row.get(f"{name}_interval")
    return f"{row[name]:.2f}" + ("" if interval is None else f" ± {interval:.2f}")


def render(report: Row, kind: str) -> str:
    """`kind` is "markdown", "latex" or "csv"."""
    if kind == "csv":
        writer = csv.writer(out := io.StringIO(), lineterminator="\n")
        writer.writerow(["system", *map(escape_csv, figures := _figures(report)), "method"])
        for name, row in _named_rows(report):
            numbers = ("" if row.get(x) is None else round(row[x], 4) for x in figures)
            writer.writerow([escape_csv(name), *numbers, escape_csv(caption(report))])
        return out.getvalue()
    second = "chrf" if (first := metric_of(report)) == "bleu" else "bleu"
    rows = [
        [
            *(name, _with_interval(row, first), format_p(row[f"{first}_p_value"]).strip()),
            *(f"{row[second]:.2f}", f"{row['average_exit']:.2f}" if "average_exit" in row else ""),
            *(_with_interval(row, "seconds"), f"{row['speedup']:.2f}"),
        ]
        for name, row in _named_rows(report)
    ]
    head = ["", metric_title(first), "p", metric_title(second), "average exit", "seconds", "speed"]
    return (latex if kind == "latex" else markdown)(caption(report), head, rows) + "\n"


def _draw(axes: Axes, metric: str, rows: list[Row], **style: Any) -> None:
    def column(name: str) -> list[float]:
        return [one.get(name) or 0 for one in rows]

    bars = column(f"{metric}_interval"), column("seconds_interval")
    axes.errorbar(column("seconds"), column(metric), *bars, elinewidth=0.6, capsize=2, **style)


def plot(report: Row, path: Path) -> None:
    """One line joins the frontier over depth and beam, and one the beams of full depth."""
    figure = Figure(figsize=(6.5, 4.8), layout="constrained")
    axes, rows = figure.subplots(), fixed_rows(report)
    front = sorted((one for one in rows if one["pareto"]), key=lambda one: one["seconds"])
    full, metric = at_full_depth(rows), metric_of(report)
    draw = partial(_draw, axes, metric)
    draw(full, marker="s", color="darkorange", linestyle="--", label="full depth, by beam")
    draw(front, marker="o", markersize=4, color="black", linewidth=1, label="the frontier")
    if others := [one for one in rows if one not in front + full]:
        seconds, scores = ([one[name] for one in others] for name in ("seconds", metric))
        axes.scatter(seconds, scores, 12, color="silver", label="other depths and beams")
    for number, policy in enumerate(report.get("policies", ()), 1):
        marker = _POLICY_MARKERS[(number - 1) % len(_POLICY_MARKERS)]
        style = {"marker": marker, "markersize": 8, "linestyle": ""}
        draw([policy], label=_policy_name(number, policy), **style)
    axes.set(xlabel=f"seconds for {report['sentences']} sentences", ylabel=metric_title(metric))
    axes.margins(0.08)
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right", fontsize=8)
    shown = [*rows, *report.get("policies", ())]
    named = {row_name(one): one for one in full + front}
    footer = textwrap.fill(caption(report), 125)
    figure.supxlabel(footer, x=0.01, ha="left", fontsize=6.5, color="dimgrey", parse_math=False)
    label_points(axes, named, shown, ("seconds", metric), 8)
    write_figure(figure, path)
