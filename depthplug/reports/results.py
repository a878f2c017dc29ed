"""The figures of an experiment's folder, as `depthplug recipe` left it."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from depthplug.base.errors import DepthplugError
from depthplug.base.records import read_record
from depthplug.evaluation.selection import Cell, cell_name, cell_of, oracle_cell
from depthplug.evaluation.significance import METRICS, Scoring
from depthplug.text.lines import read_columns
from depthplug.text.vocabulary import split_pair

FORMAT_VERSION = 1
_OPTIONAL_FIGURES = {"bits": "bits_per_byte", "blocks": "blocks_per_token"}


def recovered_share(base: list[float], own: list[float], deeper: list[float]) -> float | None:
    """(base − own) / (base − deeper), from each seed's loss.

    There is none unless the deeper model's gain exceeds the standard deviation of each.
    """
    if not (base and own and deeper):
        return None
    gain = fmean(base) - fmean(deeper)
    spread = max((stdev(one) for one in (base, own, deeper) if len(one) > 1), default=0)
    return (fmean(base) - fmean(own)) / gain if gain > spread else None


@dataclass(frozen=True)
class Outcome:
    """One system at one seed.

    Attributes:
        lines: its output, in the form that the experiment's BLEU scores.
        figures: those that a table can show beside BLEU, and "layers".
    """

    lines: list[str] | None
    figures: dict[str, float]


class Results:
    """A system is one of `TestSet`'s. With several pairs, @PAIR or @mean follows it.

    Another `metric` takes BLEU's place among the figures. It scores raw text, beside no paper's.
    """

    def __init__(self, folder: Path, metric: str | None = None) -> None:
        if not (path := folder / "experiment.json").is_file():
            raise DepthplugError(f"{path}: no such file; name a folder of `depthplug recipe`")
        self.record = read_record(path, FORMAT_VERSION)
        self.folder, self.machines, self.metric = folder, set[str](), metric or "bleu"
        if metric is not None and not (self.shows("bleu") and self.record.get("test", True)):
            raise DepthplugError(f"--metric has no effect, as {folder} scores no translations")
        self._sets = {
            pair: TestSet(folder, self.record, pair, self.machines, self.metric)
            for pair in self.record.get("pairs") or [""]
        }

    @property
    def sentences(self) -> int:
        return sum(one.sentences for one in self._sets.values())

    @property
    def signature(self) -> str:
        return "; ".join(dict.fromkeys(one.signature for one in self._sets.values()))

    def batches(self) -> list[dict[str, Any]]:
        """What each finished training has recorded."""
        return list(filter(None, map(_training, sorted(self.folder.glob("*/seed-*")))))

    def shows(self, name: str) -> bool:
        return _shows(self.record, name)

    def figures(
        self, system: str, against: str | None, paper: float | None, deeper: str | None = None
    ) -> dict[str, Any]:
        """As `TestSet.figures`. The mean needs all pairs, and has no p-value."""
        name, _, pair = system.partition("@")
        against, deeper = (one and one.partition("@")[0] for one in (against, deeper))
        if pair in self._sets:
            return self._sets[pair].figures(name, against, paper, deeper)
        if pair != "mean":
            raise DepthplugError(f"the system {system} names none of the experiment's pairs")
        first, *_ = each = [one.figures(name, against, paper) for one in self._sets.values()]
        common = [key for key in first if all(key in one for one in each)]
        kept = (key for key in common if key != "p" and not key.endswith("spread"))
        means = {key: fmean(one[key] for one in each) for key in kept}
        failed = max(one.get("failed", 0) for one in each)
        return {**means, "failed": failed} if failed else means


class TestSet:
    """A system is RUN/CELL, RUN/default, RUN/POLICY, ORACLE/oracle, or ORACLE/CELL (a share)."""

    def __init__(
        self, folder: Path, record: dict[str, Any], pair: str, machines: set[str], metric: str
    ) -> None:
        """`machines` gets those on which the runs that are asked for were decoded."""
        self._folder, self._record, self._machines = folder, record, machines
        self._name = f"test.{pair}" if pair else "test"
        self._tokenised = record["bleu"] == "tokenised" and metric == "bleu"
        lang = split_pair(pair)[1] if pair else record["target_lang"]
        self._reference = folder / f"text/{self._name}.{'tokenised' if self._tokenised else lang}"
        (self._references,), sources = read_columns([self._reference]), []
        if metric not in METRICS:
            texts = {
                one for one in folder.glob(f"text/{self._name}.*") if one.suffix != ".tokenised"
            }
            (sources,) = read_columns([*texts - {self._reference}])
        self._scoring = Scoring(
            target_lang=lang,
            tokenize="none" if self._tokenised else None,
            lowercase=record["lowercase"],
            metric=metric,
            sources=sources,
        )
        self._metric = self._scoring.build(metric, self._references)
        numbers = [one.name.removeprefix("seed-") for one in folder.glob("*/seed-*")]
        self._seeds = sorted({int(one) for one in numbers if one.isdecimal()})
        self._run = cache(self._read_run)

    @property
    def sentences(self) -> int:
        return len(self._references)

    @property
    def signature(self) -> str:
        has_bleu = self._record["bleu"] != "none" and self._record.get("test", True)
        return "" if not has_bleu else str(self._metric.get_signature())

    def figures(
        self, system: str, against: str | None, paper: float | None, deeper: str | None = None
    ) -> dict[str, Any]:
        """A cell of a table: means over the seeds. It holds only what is known.

        Args:
            deeper: the system whose gain over `against` this one recovers in part.
        """
        outcomes, paper = self._outcomes(system), paper if self._scoring.metric == "bleu" else None
        found: dict[str, Any] = {} if paper is None else {"paper": paper}
        run = system.partition("/")[0]
        if failed := sum(self._has_failed(run, seed) for seed in {*self._seeds} - outcomes.keys()):
            found["failed"] = failed
        if not outcomes:
            return found
        trained = [_training(self._folder / run / f"seed-{seed}") for seed in self._seeds]
        for key, name in ("tokens", "batch"), ("target_tokens", "target_tokens"):
            if values := [one[key] for one in trained if key in one]:
                found[name] = fmean(values)
        found["seeds"] = len(outcomes)
        for name in next(iter(outcomes.values())).figures:
            values = self._values(system, name)
            found[name] = fmean(values)
            if len(values) > 1 and name in ("loss", "bits"):
                found[f"{name}_spread"] = stdev(values)
        if against and deeper:
            share = recovered_share(
                *(self._values(one, "bits") for one in (against, system, deeper))
            )
            found.update({} if share is None else {"share": 100 * share})
        if not (scores := self._scores(outcomes)):
            name = "bits" if _shows(self._record, "bits") else "loss"
            if paper is not None and name in found:
                found["difference"] = found[name] - paper
            return found
        found["bleu"] = fmean(scores)
        if len(scores) > 1:
            found["spread"] = stdev(scores)
        if paper is not None:
            found["difference"] = found["bleu"] - paper
        baselines = self._outcomes(against) if against and against != system else {}
        if common := sorted(outcomes.keys() & baselines.keys()):
            found["gain"] = found["bleu"] - fmean(self._scores(baselines))
            outputs = [one[common[0]].lines or [] for one in (baselines, outcomes)]
            comparison = self._scoring.compare(outputs, self._references, self._metric)
            found["p"] = comparison.systems[1][self._scoring.metric].p_value
        return found

    def _has_failed(self, run: str, seed: int) -> bool:
        runs = self._record["oracles"].get(run, {"": run}).values()
        return any((self._folder / one / f"seed-{seed}/failed").is_file() for one in runs)

    def _values(self, system: str, name: str) -> list[float]:
        """A figure at each seed that has it."""
        return [one.figures[name] for one in self._outcomes(system).values() if name in one.figures]

    def _scores(self, outcomes: dict[int, Outcome]) -> list[float]:
        outputs = [one.lines for one in outcomes.values() if one.lines is not None]
        return [self._metric.corpus_score(lines, None).score for lines in outputs]

    def _outcomes(self, system: str) -> dict[int, Outcome]:
        run, _, name = system.partition("/")
        return {seed: one for seed in self._seeds if (one := self._run(run, seed).get(name))}

    def _read_run(self, run: str, seed: int) -> dict[str, Outcome]:
        if run in self._record["oracles"]:
            return self._oracle(self._record["oracles"][run], seed)
        folder = self._folder / run / f"seed-{seed}" / self._name
        if (folder / "score.json").is_file():
            score = read_record(folder / "score.json", FORMAT_VERSION)
            self._machines.add(score["machine"])
            depth = score.get("decoder_depth") or score["encoder_depth"]
            figures = {"perplexity": score["perplexity"], "exit": depth, **self._validation(folder)}
            return {"default": Outcome(None, figures)}
        if not (folder / "grid.json").is_file():
            figures = {} if self._record.get("test", True) else self._validation(folder)
            return {"default": Outcome(None, figures)} if figures else {}
        grid = read_record(folder / "grid.json", FORMAT_VERSION)
        self._machines.add(grid["machine"])
        own = self._tokenised and (folder / "tokenised").is_dir()

        def outcome(file: str, row: dict[str, Any]) -> Outcome:
            path = folder / ("tokenised" if own else "translations") / f"{file}.txt"
            figures = {"exit": row["average_exit"], "seconds": row["seconds"]}
            figures.update({"flops": row["flops_per_token"]} if "flops_per_token" in row else {})
            return Outcome(read_columns([path, self._reference])[0], figures)

        found = {}
        for row in grid["cells"]:
            name = cell_name(cell_of(row))
            found[name] = outcome(name, row)
        first = next(iter(found.values()))
        found["default"] = Outcome(first.lines, {**first.figures, **self._validation(folder)})
        for place, row in enumerate(grid["policies"], 1):
            found[Path(row["file"]).parent.name] = outcome(f"policy-{place}", row)
        return found

    def _validation(self, test: Path) -> dict[str, float]:
        """The figures of the validation set beside a run's `test` folder, if it was scored."""
        path = test.with_name(f"valid{self._name.removeprefix('test')}.json")
        if not path.is_file():
            return {}
        score = read_record(path, FORMAT_VERSION)
        self._machines.add(score["machine"])
        return {
            "loss": score["nll"],
            **{key: score[key] for key in ("layers", "width", "parameters")},
            **{name: score[key] for name, key in _OPTIONAL_FIGURES.items() if key in score},
        }

    def _oracle(self, runs: dict[str, str], seed: int) -> dict[str, Outcome]:
        """Each sentence from the cell with its best chrF, if all cells are there."""
        outputs: dict[Cell, list[str]] = {}
        for name, run in runs.items():
            if (outcome := self._run(run, seed).get(name)) is None:
                return {}
            outputs[tuple(map(int, re.findall(r"\d+", name)))] = outcome.lines or []
        table = self._scoring.sentence_chrf(list(outputs.values()), self._references)
        choices = [oracle_cell(dict(zip(outputs, row, strict=True))) for row in table]
        counts = Counter(choices)
        return {
            "oracle": Outcome([outputs[cell][place] for place, cell in enumerate(choices)], {}),
            **{
                cell_name(cell): Outcome(None, {"picked": 100 * counts[cell] / len(choices)})
                for cell in outputs
            },
        }


def _training(folder: Path) -> dict[str, Any]:
    """A run's record. That of version 0.1.0 is an empty file."""
    path = folder / "trained"
    return read_record(path, FORMAT_VERSION) if path.is_file() and path.stat().st_size else {}


def _shows(record: dict[str, Any], name: str) -> bool:
    return any(name in table["show"] for table in record["tables"])
