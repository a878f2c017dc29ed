"""Gathers the finished runs of deep_stacks.sh into results.json, results.png and a table."""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tabulate import tabulate

from depthplug.analysis.plots import save_figure
from depthplug.base.outputs import write_json

RUNS = {"latent": "latent, pre-norm", "pre": "static, pre-norm", "post": "static, post-norm"}
STAGES = "first", "last"


def read_run(out: Path, run: str) -> dict[str, Any]:
    lines = (out / f"{run}.log").read_text("utf-8").splitlines()

    def logged(name: str) -> list[dict[str, Any]]:
        return [
            json.loads(one.partition(f"| {name} |")[2]) for one in lines if f"| {name} |" in one
        ]

    probes = {one: json.loads((out / run / one / "probe.json").read_bytes()) for one in STAGES}
    valid = logged("valid")[-1]
    return {
        "machine": probes["last"]["machine"],
        "training nll": {
            int(one["num_updates"]): float(one["nll_loss"]) for one in logged("train_inner")
        },
        "validation nll": float(valid["valid_nll_loss"]),
        "selected layers": valid.get("valid_selected_decoder"),
        **{stage: probes[stage]["gradient_norms"]["decoder"] for stage in STAGES},
    }


def plot(runs: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    loss, *panels = figure.subplots(1, 3)
    for name, run in runs.items():
        loss.plot(list(run["training nll"]), list(run["training nll"].values()), label=name)
        for axes, stage in zip(panels, STAGES, strict=True):
            axes.semilogy(range(1, len(run[stage]) + 1), run[stage])
            axes.set(xlabel="decoder layer", ylabel=f"gradient norm after the {stage} update")
    loss.set(xlabel="update", ylabel="training loss, in bits a token")
    loss.legend()
    for axes in loss, *panels:
        axes.grid(alpha=0.25)
    save_figure(figure, "A narrow decoder of 100 layers on Multi30k", run, path)


def main(out: Path) -> None:
    finished = [one for one in RUNS if (out / one / "last/probe.json").is_file()]
    runs = {RUNS[one]: read_run(out, one) for one in finished}
    plot(runs, out / "results.png")
    write_json(out / "results.json", runs)
    rows = [
        {
            "model": name,
            "validation nll": run["validation nll"],
            "selected layers": run["selected layers"],
            **{
                f"{stage} update, layer {layer}": run[stage][layer - 1]
                for stage in STAGES
                for layer in (1, len(run[stage]))
            },
        }
        for name, run in runs.items()
    ]
    print(tabulate(rows, "keys", tablefmt="github", floatfmt=".3g"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
