"""Which residual design translates best? Runs `residuals/translation.yaml` at a small scale.

Each design gets its learning rate from short trials, and is then trained at the first depth. A
short trial can mislead, so a design that ends behind `pre` is trained at `pre`'s rate too, and
keeps the one with the lower validation loss. `pre` and the two best others follow with a second
seed, and at the second depth. Every figure goes into OUT/results.json as it comes, and what that
file holds is not measured again.
"""

import argparse
import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from depthplug.analysis.layer_probes import late_scores
from depthplug.base.outputs import write_text
from depthplug.recipes.experiment import Experiment, Step, languages
from depthplug.recipes.launch import Machines
from depthplug.recipes.recipe import read_recipe
from depthplug.recipes.running import run_steps
from depthplug.text.lines import read_lines

RECIPE = Path(__file__).resolve().parents[1] / "residuals/translation.yaml"
RATES = 0.0003125, 0.000625, 0.00125, 0.0025, 0.005, 0.01, 0.02
TRIAL_SHARE = 4  # A trial has a quarter of the updates, and of the warm-up.
PROBED_LINES = 200
STACKS, SHARES = ("encoder", "decoder"), ("causal", "permutation")


def best_rate(rates: Sequence[float], loss: Callable[[float], float]) -> float:
    """Walks down from the middle of the sorted `rates`, until no neighbour has a lower loss."""
    place = len(rates) // 2
    while True:
        near = [one for one in (place, place + 1, place - 1) if 0 <= one < len(rates)]
        better = next((one for one in near[1:] if loss(rates[one]) < loss(rates[place])), None)
        if better is None:
            return rates[place]
        place = better


class Study:
    def __init__(self, data: Path, out: Path, scale: str, rates: Sequence[float]) -> None:
        self._data, self._out, self._scale, self._rates = data, out, scale, sorted(rates)
        self.settings = read_recipe(RECIPE, scale).settings
        self._file = out / "results.json"
        self.record: dict[str, Any] = {"settings": self.settings, "trials": {}, "runs": {}}
        if self._file.is_file():
            self.record = json.loads(self._file.read_bytes())
        if self.record["settings"] != self.settings:
            sys.exit(f"{self._file} is of other settings: choose another folder")
        self.depths = [int(one) for one in self.settings["depths"].split(",")]

    def _keep(self, table: dict[str, Any], key: str, measure: Callable[[], Any]) -> Any:
        if key not in table:
            table[key] = measure()
            write_text(self._file, json.dumps(self.record, indent=1) + "\n")
        return table[key]

    def _begin(
        self, folder: str, name: str, seed: int, changes: dict[str, object]
    ) -> tuple[Experiment, list[Step]]:
        recipe = read_recipe(RECIPE, self._scale, [f"{k}={v}" for k, v in changes.items()])
        langs = languages(recipe, self._data)
        experiment = Experiment(recipe=recipe, data=self._data, out=self._out / folder, langs=langs)
        experiment.begin([(name, seed)])
        return experiment, experiment.steps(name, seed, Machines(gpus=1, cpu=True))

    def _trial(self, design: str, rate: float) -> float:
        short = {
            key: -(-self.settings[key] // TRIAL_SHARE)
            for key in ("updates", "warmup", "save_every")
        }
        short["warmup"] = min(short["warmup"], short["updates"] - 1)
        name = f"{design}-{self.depths[0]}"
        _, (*steps, _) = self._begin(f"trials/{rate}", name, 1, {**short, "rate": rate})
        run_steps(steps)  # The last would decode the test set.
        return float(json.loads(steps[-1].makes.read_bytes())["nll"])

    def _rate(self, design: str) -> float:
        losses = self.record["trials"].setdefault(design, {})
        return best_rate(
            self._rates,
            lambda rate: self._keep(losses, str(rate), lambda: self._trial(design, rate)),
        )

    def _probe(self, experiment: Experiment, model: Path) -> dict[str, Any]:
        source, reference = (model.with_name(f"probed.{lang}") for lang in experiment.langs)
        for file in source, reference:
            lines = list(read_lines(experiment.out / f"text/valid{file.suffix}"))[:PROBED_LINES]
            write_text(file, "".join(f"{line}\n" for line in lines))
        report = model.with_name("probes") / "probe.json"
        flags = model, "--source", source, "--reference", reference, "--out", report.parent
        command = sys.executable, "-m", "depthplug", "probe", *map(str, flags), "--probes", *SHARES
        run_steps([Step(list(command), report)])
        found = json.loads(report.read_bytes())
        probes = {
            f"{stack} {kind}": {
                "share": found["stacks"][stack][f"{kind}_share"],
                "mean": fmean(late_scores(found["stacks"][stack][f"{kind}_score"]) or [0]),
            }
            for stack in STACKS
            for kind in SHARES
        }
        return {"probes": probes, "machine": found["machine"]}

    def _measure(self, design: str, depth: int, seed: int, rate: float) -> dict[str, Any]:
        name, half = f"{design}-{depth}", -(-depth // 2)
        experiment, steps = self._begin(f"runs/{rate}", name, seed, {"rate": rate})
        run_steps(steps)
        folder = experiment.folder(name, seed)
        valid, grid = (json.loads(step.makes.read_bytes()) for step in steps[-2:])
        bleu = {(one["encoder_depth"], one["decoder_depth"]): one["bleu"] for one in grid["cells"]}
        return {
            "design": design,
            "depth": depth,
            "seed": seed,
            "rate": rate,
            **{key: valid[key] for key in ("width", "parameters", "nll")},
            "bleu": bleu[depth, depth],
            "half_bleu": bleu[half, half],
            **self._probe(experiment, folder / "model.pt"),
        }

    def run(self, design: str, depth: int, seed: int, rate: float) -> dict[str, Any]:
        key = f"{rate}/{design}-{depth}/seed-{seed}"
        measure = partial(self._measure, design, depth, seed, rate)
        return dict(self._keep(self.record["runs"], key, measure))

    def run_all(self, designs: Sequence[str]) -> None:
        (shallow, deep), loss, chosen = self.depths, itemgetter("nll"), {}
        for design in dict.fromkeys(["pre", *designs]):
            chosen[design] = own = self.run(design, shallow, 1, self._rate(design))
            if loss(own) > loss(chosen["pre"]):
                chosen[design] = min(own, self.run(design, shallow, 1, self._rate("pre")), key=loss)
        finalists = chosen.pop("pre"), *sorted(chosen.values(), key=loss)[:2]
        for depth, seed in (shallow, 2), (deep, 1):
            for run in finalists:
                self.run(run["design"], depth, seed, run["rate"])


def rows(runs: dict[str, dict[str, Any]]) -> Iterator[list[str]]:
    for run in runs.values():
        shares = {
            key: "" if one["share"] is None else f"{one['share']:.0%} ({one['mean']:.2f})"
            for key, one in run["probes"].items()
        }
        yield [
            f"`{run['design']}`",
            f"{run['depth']}+{run['depth']}",
            *(str(run[key]) for key in ("seed", "rate")),
            f"{run['nll']:.3f}",
            *(f"{run[key]:.2f}" for key in ("bleu", "half_bleu")),
            *(" / ".join(shares[f"{stack} {kind}"] for stack in STACKS) for kind in SHARES),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="from `depthplug prepare`")
    parser.add_argument("out", type=Path)
    parser.add_argument("--designs", nargs="+", help="default: all")
    parser.add_argument("--rates", nargs="+", type=float, default=RATES, help="for the trials")
    parser.add_argument("--scale", choices=["small", "smoke"], default="small")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    study = Study(args.data.absolute(), args.out.absolute(), args.scale, args.rates)
    study.run_all(args.designs or study.settings["designs"].split(","))
    head = "Design", "Layers", "Seed", "Rate", "Loss", "BLEU", "At half", "Causal", "Permutation"
    print(tabulate(rows(study.record["runs"]), head, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
