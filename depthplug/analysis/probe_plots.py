"""The pictures of `depthplug probe`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from depthplug.analysis.plots import save_figure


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
