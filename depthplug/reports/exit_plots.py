"""The pictures of `depthplug tune` and `depthplug exits`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from depthplug.reports.plots import depth_colours, save_figure

_STYLES = {
    "fixed": ("black", "s"),
    "confidence": ("tab:orange", "o"),
    "learned": ("tab:blue", "^"),
    "selector": ("tab:green", "D"),
    "random": ("tab:red", "x"),
}
_OTHER_SETUPS = "tab:purple", "tab:cyan", "tab:olive", "tab:pink", "tab:brown"
_CLOCKS = {
    "seconds": "seconds",
    "latency": "milliseconds a sentence, median",
    "p95_latency": "milliseconds a sentence, 95th percentile",
}


def plot_tuning(report: dict[str, Any], path: Path) -> None:
    """BLEU against average exit, FLOPs and seconds, from the contents of `tune.json`."""
    trials = report["trials"]
    full = trials[0]
    costs = {
        "average exit": [one["average_exit"] for one in trials],
        "decoder MFLOPs a token": [one["flops_per_token"] / 1e6 for one in trials],
    }
    clock = next(
        (key for key in _CLOCKS if f"--max-{key.replace('_', '-')} " in report["goal"]), "seconds"
    )
    costs[_CLOCKS[clock]] = [one[clock] for one in trials]
    setups = [f"beam {one['beam']}, {one['precision']}" for one in trials]
    usual = max(setups, key=setups.count)
    bleu, exits = (np.array([one[key] for one in trials]) for key in ("bleu", "average_exit"))
    deepest = max(one["encoder_depth"] for one in trials[1:] or trials)
    groups: dict[str, list[int]] = {}
    for place in exits.argsort():
        name = trials[place]["exit_policy"]
        shallow = name == "fixed" and trials[place]["encoder_depth"] < deepest
        name = "fixed, fewer encoder layers" if shallow else name
        groups.setdefault(name if setups[place] == usual else setups[place], []).append(place)
    chosen = [place for place, one in enumerate(trials) if one["chosen"]]

    figure = Figure(figsize=(14, 5), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for axes, (title, values) in zip(panels, costs.items(), strict=True):
        cost = np.array(values)
        for name, places in sorted(groups.items()):
            colour, marker = _STYLES.get(name, ("darkgrey", "s"))
            if name in setups:
                colour, marker = _OTHER_SETUPS[sorted({*setups} - {usual}).index(name)], "P"
            line = 1 if name in _STYLES else 0
            style = {"color": colour, "marker": marker, "linewidth": line, "markersize": 5}
            axes.plot(cost[places], bleu[places], label=name, **style)
        if chosen:
            ring = {"s": 220, "facecolors": "none", "edgecolors": "crimson", "zorder": 3}
            axes.scatter(cost[chosen], bleu[chosen], label="chosen", **ring)
        axes.axhline(full["bleu"], color="grey", linestyle=":", linewidth=1)
        axes.set_xlabel(title)
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("BLEU (dotted: full depth)")
    panels[0].legend(fontsize=9, title=f"{usual}, unless named", title_fontsize=9)
    save_figure(figure, f"{report['label']}: {report['goal']}", report, path)


def plot_exits(report: dict[str, Any], path: Path) -> None:
    """The share of each exit by position and by probability, from `exits.json`."""
    figure = Figure(figsize=(12, 4.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    _shares(left, report["by_position"], "place in the output, from start to end")
    _shares(right, report["by_probability"], "probability of the token at its exit")
    left.set_ylabel("share of the tokens")
    figure.legend(
        *left.get_legend_handles_labels(), title="exit", loc="outside right center", reverse=True
    )
    title = f"{report['label']}: average exit {report['average_exit']:.2f}"
    save_figure(figure, title, report, path)


def _shares(axes: Axes, table: list[list[int]], title: str) -> None:
    counts = np.array(table)
    totals = counts.sum(axis=1)
    shares = counts / totals.clip(min=1)[:, None]
    middles, depths = (np.arange(len(counts)) + 0.5) / len(counts), np.arange(counts.shape[1]) + 1
    bottoms = shares.cumsum(axis=1) - shares
    for depth, colour in zip(depths, depth_colours(len(depths)), strict=True):
        share, bottom = shares[:, depth - 1], bottoms[:, depth - 1]
        axes.bar(middles, share, 0.92 / len(counts), bottom, color=colour, label=str(depth))
    for middle, average, total in zip(middles, shares @ depths, totals, strict=True):
        if total:
            axes.text(middle, 1.01, f"{average:.2f}\n({total})", ha="center", fontsize=8)
    axes.set(xlabel=title, xlim=(0, 1), ylim=(0, 1.12))
    axes.set_title("average exit (tokens)", fontsize=9)
