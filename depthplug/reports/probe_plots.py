"""The pictures of `depthplug probe`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from depthplug.probes.layer_probes import CAUSAL_LIMIT, PERMUTATION_LIMIT
from depthplug.reports.plots import save_figure


def plot_posteriors(report: dict[str, Any], path: Path) -> None:
    """A pair × layer map for each gated stack, from the contents of `probe.json`."""
    stacks, pairs = report["gates"], report["pairs"]
    figure = Figure(
        figsize=(10, 0.8 + len(stacks) * (1.2 + 0.35 * len(pairs))), layout="constrained"
    )
    panels = figure.subplots(len(stacks), squeeze=False)[:, 0]
    for axes, (name, found) in zip(panels, stacks.items(), strict=True):
        chances = np.array(found["posteriors"])
        extent = 0.5, chances.shape[1] + 0.5, len(pairs) - 0.5, -0.5
        image = axes.imshow(chances, cmap="RdBu", vmin=0, vmax=1, aspect="auto", extent=extent)
        for row, layers in enumerate(found["selected"]):
            dots = {"s": min(40, 900 / chances.shape[1]), "c": "white", "edgecolors": "black"}
            axes.scatter(layers, [row] * len(layers), linewidths=0.6, **dots)
        labels = [
            f"{pair} ({len(one)})" for pair, one in zip(pairs, found["selected"], strict=True)
        ]
        axes.set_yticks(range(len(pairs)), labels, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(24, integer=True))
        axes.set(xlabel=f"{name} layer (dots: selected)", xlim=extent[:2])
    figure.colorbar(image, ax=panels, label="posterior")
    save_figure(figure, report["label"], report, path)


def plot_gradients(report: dict[str, Any], path: Path) -> None:
    """The gradient's norm by layer, from the contents of `probe.json`."""
    stacks = report["gradient_norms"]
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(1, len(stacks), squeeze=False, sharey=True)[0]
    for axes, (name, norms) in zip(panels, stacks.items(), strict=True):
        axes.semilogy(range(1, len(norms) + 1), norms, marker="o", markersize=3)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_xlabel(f"{name} layer")
        axes.grid(alpha=0.25, which="both")
    panels[0].set_ylabel("norm of the gradient of its weights")
    save_figure(figure, f"{report['label']}: {report['tokens']} tokens", report, path)


def plot_stack(report: dict[str, Any], name: str, path: Path) -> None:
    """A panel for each probe of one stack, from the contents of `probe.json`."""
    found = report["stacks"][name]
    panels = [(key, draw) for key, draw in _PANELS if key in found]
    columns = min(len(panels), 3) or 1
    rows = -(-len(panels) // columns) or 1
    figure = Figure(figsize=(max(4.4 * columns, 7), 0.6 + 3.5 * rows), layout="constrained")
    for place, (key, draw) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        draw(axes, found[key])
    which = "selected layers" if name in report["gates"] else "layers"
    title = f"{name} of {len(found['layers'])} {which}, {found['residual']}"
    save_figure(figure, f"{report['label']}: {title}, {report['tokens']} tokens", report, path)


def _heat(axes: Axes, values: Any, first: int, mark: float | None = None, **labels: Any) -> None:
    """Rows and columns count from `first`. Entries above `mark` get a dot."""
    grid = np.array(values, dtype=float)
    low, high = first - 0.5, len(grid) + first - 0.5
    least = np.nanmin(grid, initial=0)
    largest = np.nanmax(np.abs(grid), initial=mark or 1e-6)
    colours = {"cmap": "RdBu", "vmin": -largest} if least < -0.05 * largest else {"vmin": 0}
    image = axes.imshow(grid, vmax=largest, extent=(low, high, high, low), **colours)
    if mark is not None:
        rows, columns = np.nonzero(grid > mark)
        axes.scatter(columns + first, rows + first, min(20, 300 / len(grid)), "white", linewidths=0)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlim=(low, high), ylim=(high, low), **labels)
    axes.figure.colorbar(image, ax=axes)


def _line(axes: Axes, values: list[float], first: int = 1, **labels: Any) -> None:
    axes.plot(range(first, len(values) + first), values, marker="o", markersize=3)
    axes.grid(alpha=0.25)
    axes.set(**labels)
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))


def _lens(axes: Axes, lens: dict[str, list[float]]) -> None:
    _line(axes, lens["loss"])
    axes.set_autoscaley_on(True)
    _line(axes, lens["kl"], title="Logit lens", xlabel="exit", ylabel="nats a token")
    axes.legend(["loss", "KL(final ‖ exit)"])


def _top5(axes: Axes, lens: dict[str, list[float]]) -> None:
    _line(axes, lens["top5"], title="Share of the final top 5 tokens", xlabel="exit")


def _weights(axes: Axes, weights: list[list[float]]) -> None:
    later = np.triu(np.ones((len(weights),) * 2, dtype=bool), 1)
    labels: dict[str, Any] = {
        "xlabel": "output of sublayer (0: embedding)",
        "ylabel": "input after sublayer",
    }
    _heat(axes, np.where(later, np.nan, weights), 0, title="Depth weights", **labels)


def _scores(kind: str, limit: float, **labels: Any) -> Callable[..., None]:
    return partial(
        _heat, first=1, mark=limit, title=f"{kind} score (dots: above {limit})", **labels
    )


_AFTER = "after layer"
_PANELS: list[tuple[str, Callable[..., None]]] = [
    (
        "angular_distance",
        partial(_heat, first=0, title="Angular distance", xlabel=_AFTER, ylabel=_AFTER),
    ),
    ("causal_score", _scores("Causal", CAUSAL_LIMIT, xlabel="later layer", ylabel="skipped layer")),
    (
        "permutation_score",
        _scores("Permutation", PERMUTATION_LIMIT, xlabel="layer", ylabel="layer"),
    ),
    (
        "pruning_loss",
        partial(_line, title="Layer pruning", xlabel="skipped layer", ylabel="added nats a token"),
    ),
    ("lens", _lens),
    ("lens", _top5),
    ("stream_norm", partial(_line, first=0, title="Stream norm", xlabel=_AFTER)),
    ("depth_weights", _weights),
    ("effective_rank", partial(_line, title="Effective rank of the maps", xlabel="after sublayer")),
]
