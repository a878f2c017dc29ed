"""The grid's picture, and what all pictures share."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from depthplug.base.outputs import whole_file
from depthplug.evaluation.selection import Row, at_full_depth, fixed_rows, metric_of, row_name
from depthplug.evaluation.significance import SIGNIFICANCE_LEVEL, metric_title

_LABEL_OFFSETS = (4, 6), (5, -12), (4, 18), (16, 12), (-20, 18), (4, 30), (16, 24), (-24, -16)


def plot_grid(report: dict[str, Any], path: Path) -> None:
    """The score by depth and against speed, from the contents of `grid.json`."""
    figure = Figure(figsize=(12, 5.2), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[1, 1.25])
    _depth_map(left, report["cells"], metric := metric_of(report))
    _speed_and_quality(right, fixed_rows(report), report.get("policies", []), metric)
    oracle = f"{report['oracle'][metric]:.1f} {metric_title(metric)}"
    title = f"{report['label']} (per-sentence oracle: {oracle})"
    save_figure(figure, title, report, path)


def save_figure(figure: Figure, title: str, report: dict[str, Any], path: Path) -> None:
    """Write it, with a footer that says how the `report` was made."""
    figure.suptitle(title, parse_math=False)
    footer = report["machine"]
    if "settings" in report:
        footer = f"{report['sentences']} sentences, beam {report['settings']['beam']}, {footer}"
    if "signatures" in report:
        footer += f". {metric_title(metric_of(report))}: {report['signatures'][metric_of(report)]}"
    figure.supxlabel(footer, fontsize=8, color="dimgrey")
    write_figure(figure, path)


def write_figure(figure: Figure, path: Path) -> None:
    """As a PDF or an SVG file if its name ends so, and else as a PNG file."""
    kind = ending if (ending := path.suffix[1:].lower()) in ("pdf", "svg") else "png"
    # Publishers refuse the fonts of Type 3 that are the default.
    with whole_file(path) as scratch, rc_context({"pdf.fonttype": 42}):
        figure.savefig(scratch, format=kind, dpi=110)


def depth_colours(count: int) -> Any:
    """From light for the lowest depth to dark for the highest."""
    return colormaps["viridis"](np.linspace(0.9, 0, count))


def _decoder_axis(cells: list[dict[str, Any]]) -> tuple[str, str]:
    """The key and the name of what varies in the decoder."""
    if "decode_thoughts" in cells[0]:
        return "decode_thoughts", "thoughts"
    return "decoder_depth", "decoder layers"


def _depth_map(axes: Axes, cells: list[dict[str, Any]], metric: str) -> None:
    axis, name = _decoder_axis(cells)
    rows, columns = (sorted({cell[key] for cell in cells}) for key in (axis, "encoder_depth"))
    places = [(rows.index(cell[axis]), columns.index(cell["encoder_depth"])) for cell in cells]
    scores = np.full((len(rows), len(columns)), np.nan)
    for place, cell in zip(places, cells, strict=True):
        scores[place] = cell[metric]
    axes.imshow(scores, origin="lower", cmap="Blues", aspect="auto")
    dark = 0.4 * np.nanmin(scores) + 0.6 * np.nanmax(scores)
    for (row, column), cell in zip(places, cells, strict=True):
        differs = (cell[f"{metric}_p_value"] or 1) < SIGNIFICANCE_LEVEL
        axes.text(
            column,
            row,
            f"{cell[metric]:.1f}{'*' if differs else ''}",
            ha="center",
            va="center",
            fontsize=min(10, 66 / max(scores.shape)),
            color="white" if cell[metric] > dark else "black",
        )
    axes.set_xticks(range(len(columns)), map(str, columns))
    axes.set_yticks(range(len(rows)), map(str, rows))
    axes.set(xlabel="encoder layers", ylabel=name)
    note = f"* differs from full depth, p < {SIGNIFICANCE_LEVEL}"
    axes.set_title(f"{metric_title(metric)} ({note})", fontsize=11)


def _speed_and_quality(
    axes: Axes, cells: list[dict[str, Any]], policies: list[dict[str, Any]], metric: str
) -> None:
    points = partial(_points, keys=("speedup", metric))
    axis, name = _decoder_axis(cells)
    depths = sorted({cell[axis] for cell in cells})
    for depth, colour in zip(depths, depth_colours(len(depths)), strict=True):
        group = [cell for cell in cells if cell[axis] == depth]
        own, others = ([one for one in group if ("beam" in one) == x] for x in (False, True))
        axes.scatter(*points(own), color=colour, label=str(depth), zorder=2)
        axes.scatter(*points(others), color=colour, marker="^", zorder=2)
    if len(full := at_full_depth(cells)) > 1:
        axes.plot(*points(full), "--", color="black", linewidth=1.2, label="full depth", zorder=1)
    front = sorted((cell for cell in cells if cell["pareto"]), key=lambda cell: cell["speedup"])
    axes.plot(*points(front), color="grey", linewidth=1, zorder=1)
    axes.scatter(*points(policies), color="crimson", marker="*", s=110, zorder=3)
    axes.legend(title=name, ncols=3, loc="best", fontsize=9)
    axes.margins(0.1, 0.18)
    axes.grid(alpha=0.25)
    axes.set(xlabel="speed, relative to full depth", ylabel=metric_title(metric))
    axes.set_title(
        "The Pareto front, as encoder+decoder" + " (▲ bK: a beam of K)" * (len(full) > 1),
        fontsize=11,
    )
    names = {row_name(cell): cell for cell in (*full, *front)}
    names = {f"policy {number}": one for number, one in enumerate(policies, 1)} | names
    label_points(axes, names, [*cells, *policies], ("speedup", metric), 9)


def label_points(
    axes: Axes, named: dict[str, Row], shown: list[Row], keys: tuple[str, str], size: int
) -> None:
    """Name each point at the first place around it that covers no point or name, if any.

    Places that no line crosses come first.
    """
    axes.autoscale_view()
    places = axes.transData.transform(np.transpose(_points(shown, keys)))
    taken = [Bbox([place, place]).padded(2) for place in places]
    drawn = [one for one in axes.lines if one.get_linestyle() != "None"]
    lines = [axes.transData.transform_path(one.get_path()) for one in drawn]
    for name, cell in named.items():
        point = cell[keys[0]], cell[keys[1]]
        for avoided, offset in product((lines, []), _LABEL_OFFSETS):
            text = axes.annotate(name, point, offset, textcoords="offset points", fontsize=size)
            box = text.get_window_extent()
            is_crossed = any(one.intersects_bbox(box, filled=False) for one in avoided)
            if not (is_crossed or box.count_overlaps(taken)):
                taken.append(box)
                line = {"arrowstyle": "-", "color": "silver", "linewidth": 0.6, "shrinkA": 0}
                axes.annotate("", point, offset, textcoords="offset points", arrowprops=line)
                break
            text.remove()


def _points(cells: list[Row], keys: tuple[str, str]) -> tuple[list[float], list[float]]:
    return [cell[keys[0]] for cell in cells], [cell[keys[1]] for cell in cells]
