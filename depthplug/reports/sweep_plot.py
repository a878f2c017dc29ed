"""Loss against aspect ratio, for `depthplug table --plot`."""

from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from depthplug.base.errors import DepthplugError
from depthplug.reports.plots import save_figure
from depthplug.reports.results import Results

_MARKERS = "osD^v<>Ph*X"


def plot_sweep(results: Results, path: Path) -> None:
    """A line for each row of the first table that shows `loss` in several columns."""
    tables = [
        one for one in results.record["tables"] if "loss" in one["show"] and one["columns"][1:]
    ]
    if not tables:
        raise DepthplugError("--plot: this recipe has no table of losses at several shapes")
    figure = Figure(figsize=(8.5, 5), layout="constrained")
    axes, ticks = figure.subplots(), {}
    for place, row in enumerate(tables[0]["rows"]):
        cells = [one for cell in row["cells"] if "loss" in (one := results.figures(**cell))]
        points = sorted((one["width"] / one["layers"], one["loss"]) for one in cells)
        ticks.update({one["width"] / one["layers"]: one["layers"] for one in cells})
        if points:
            style: dict[str, Any] = {
                "marker": _MARKERS[place % len(_MARKERS)],
                "color": _colour(place),
            }
            axes.plot(*zip(*points, strict=True), label=row["label"].replace("$", r"\$"), **style)
    if not ticks:
        raise DepthplugError("--plot: no run is finished")
    axes.set(xscale="log", xlabel="aspect ratio: width / layers", ylabel="validation loss, nats")
    axes.set_xticks(list(ticks), [f"{ratio:.3g}\n{n:g} layers" for ratio, n in ticks.items()])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center")
    settings = results.record["settings"]
    footer = {"machine": "; ".join(sorted(results.machines))}
    save_figure(figure, f"{settings['title']} (scale {settings['scale']})", footer, path)


def _colour(place: int) -> object:
    return "black" if place == 0 else colormaps["tab10"]((place - 1) % 10)
