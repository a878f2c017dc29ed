"""A recipe file, read at one scale. `docs/reference/recipe-files.md` has the format."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from depthplug.base.errors import DepthplugError, check_choice
from depthplug.recipes.sizes import gated_width, solve_gated_width, solve_width
from depthplug.text.vocabulary import parse_pairs

LIBRARY = Path(__file__).with_name("library")
GIVEN = "given"
"""Stands for the checkpoint of --start, in place of a run's name."""
FOR_EACH_PAIR = "batch_for_each_pair"
"""With this setting, `batch` is the --max-tokens of fairseq's `multilingual_translation`."""

BILINGUAL, MULTILINGUAL = "depth_translation", "depth_multilingual_translation"
MONOLINGUAL = "depth_language_modeling", "depth_masked_language_modeling"
TASKS = BILINGUAL, MULTILINGUAL, *MONOLINGUAL

_VALIDATION_FIGURES = "loss", "bits", "share", "blocks", "width", "parameters"
_FIGURES = "bleu", "exit", "flops", "seconds", "picked", "perplexity", *_VALIDATION_FIGURES
_SIZES = {"batch": 1, "gpu_tokens": 1, "average": 0, "lines": 0}  # settings, and their least values


@dataclass(frozen=True, kw_only=True)
class Run:
    """One model.

    Attributes:
        train: flags of fairseq-train. Without any, the model is `start` itself.
        start: the run that it fine-tunes.
        teacher: the run whose translations of the training sources it learns.
        grid: flags of `depthplug grid`.
        probe: flags of `depthplug probe`, which runs only if there are some.
        policies: by name, flags of `depthplug tune` or the contents of a policy file.
    """

    train: list[str] = field(default_factory=list)
    start: str | None = None
    teacher: str | None = None
    grid: list[str] = field(default_factory=list)
    probe: list[str] = field(default_factory=list)
    policies: dict[str, list[str] | dict[str, Any]] = field(default_factory=dict)

    @property
    def needs(self) -> list[str]:
        return [one for one in (self.start, self.teacher) if one is not None and one != GIVEN]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """With every placeholder filled in. A run needs only those before it."""

    title: str
    scale: str
    settings: dict[str, Any]
    bleu: str
    decode: list[str]
    runs: dict[str, Run]
    oracles: dict[str, dict[str, str]]
    tables: list[dict[str, Any]]
    task: str = BILINGUAL
    test: bool = True

    @property
    def pairs(self) -> tuple[str, ...]:
        return parse_pairs(self.settings["pairs"]) if self.task == MULTILINGUAL else ()

    @property
    def monolingual(self) -> bool:
        return self.task in MONOLINGUAL

    @property
    def validates(self) -> bool:
        """Whether a table needs `depthplug score` on the validation set."""
        shown = (one for table in self.tables for one in table["show"])
        return not self.test or any(one in _VALIDATION_FIGURES for one in shown)

    def select(self, patterns: Sequence[str]) -> list[str]:
        """The runs that match, and those that they need. No pattern means all."""
        chosen: set[str] = set()
        for pattern in patterns or ["*"]:
            if not (found := {name for name in self.runs if fnmatchcase(name, pattern)}):
                raise DepthplugError(f"{pattern} is none of the runs: {', '.join(self.runs)}")
            chosen |= found
        for name, run in reversed(self.runs.items()):
            if name in chosen:
                chosen.update(run.needs)
        return [name for name in self.runs if name in chosen]


def recipe_names() -> list[str]:
    """Of those that the package carries. Its other files only serve these."""
    whole = (one for one in LIBRARY.glob("*/*.yaml") if "\ntitle:" in one.read_text("utf-8"))
    return sorted(f"{one.parent.name}/{one.stem}" for one in whole)


def find_recipe(name: str | Path, folder: Path = Path()) -> Path:
    """A file, relative to `folder`, or else one that the package carries."""
    for path in folder / name, LIBRARY / f"{name}.yaml":
        if path.exists() and not path.is_dir():
            return path.absolute()
    raise DepthplugError(f"{name} is no file, and none of the recipes {', '.join(recipe_names())}")


def read_recipe(path: str | Path, scale: str, changes: Sequence[str] = ()) -> Recipe:
    """`changes` are of the form SETTING=VALUE."""
    try:
        source = _load(find_recipe(path))
        check_choice("scale", scale, ["full", *source.get("scales", {})])
        settings = {**source["settings"], **source.get("scales", {}).get(scale, {})}
        if "size" in settings:
            settings.setdefault("width", 0)
        for change in changes:
            name, _, value = change.partition("=")
            if not {name, name.partition("@")[0]} & settings.keys() or "=" not in change:
                raise DepthplugError(
                    f"--set {change}: must be NAME=VALUE for {', '.join(settings)}"
                )
            settings[name] = int(value) if value.isdecimal() else value
        for name, least in _SIZES.items():
            if type(size := settings[name]) is not int or size < least:
                raise DepthplugError(
                    f"the setting {name} is {size!r}, but must be a whole number, {least} or more"
                )
        return _resolve(source, scale, settings)
    except DepthplugError:
        raise
    except KeyError as error:
        raise DepthplugError(f"{path}: {error} is not defined") from error
    except (yaml.YAMLError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise DepthplugError(f"{path} is no recipe: {' '.join(str(error).split())}") from error


def _load(path: Path, extending: tuple[Path, ...] = ()) -> dict[str, Any]:
    if (whole := path.resolve()) in extending:
        raise DepthplugError(f"{path} extends itself")
    source = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    if not isinstance(source, dict):
        raise DepthplugError(
            f"{path} is no recipe: it must hold keys such as `settings` and `runs`"
        )
    if "extends" not in source:
        return source
    return _merged(_load(find_recipe(source["extends"], path.parent), (*extending, whole)), source)


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    merged = {**base, **{key: _merged(base.get(key), value) for key, value in changes.items()}}
    return {key: value for key, value in merged.items() if value is not None}


def _each(ranges: Mapping[str, list[Any] | str] | None, known: Mapping[str, Any]) -> Iterator[Any]:
    """`known`, with each combination of the values in `ranges`. A string parts them by commas.

    A setting NAME@VALUE replaces NAME in the combinations that have this VALUE.
    """
    ranges = ranges or {}
    lists = [
        [part.strip() for part in one.format_map(known).split(",")] if isinstance(one, str) else one
        for one in ranges.values()
    ]
    special = [(*name.split("@", 1), value) for name, value in known.items() if "@" in name]
    for values in product(*lists):
        own = {name: value for name, where, value in special if where in map(str, values)}
        combination = {**known, **own, **dict(zip(ranges, values, strict=True))}
        if "depth" in ranges:
            depth = int(combination["depth"])
            combination.update(
                half_depth=-(-depth // 2), double_depth=2 * depth, triple_depth=3 * depth
            )
        yield combination


def _with_widths(values: dict[str, Any], task: str) -> dict[str, Any]:
    """Of a run with a `depth` and a `size`: the `width`, unless one is set, and those of FFNs."""
    if not {"size", "depth"} <= values.keys():
        return values
    size, depth, heads = float(values["size"]), int(values["depth"]), int(values["heads"])
    if not (0 < size < math.inf and depth > 0 and heads > 0):
        raise ValueError("size, depth and heads must be above 0")
    step = heads * int(values.get("head_step", 1))
    layers = depth, depth * (task not in MONOLINGUAL)
    given = int(values["width"])
    width = given or solve_width(size, *layers, step)
    gated = gated_width(width) if given else solve_gated_width(size, *layers, width)
    return {**values, "width": width, "ffn_width": 4 * width, "gated_ffn_width": gated}


def _flags(template: str, values: Mapping[str, Any]) -> list[str]:
    return shlex.split(template.format_map(values))


def _resolve(source: dict[str, Any], scale: str, settings: dict[str, Any]) -> Recipe:
    if (task := source.get("task", BILINGUAL)) not in TASKS:
        raise ValueError(f"task must be one of {', '.join(TASKS)}")
    runs: dict[str, Run] = {}
    for template, entry in source["runs"].items():
        for values in _each(entry.get("each"), settings):
            name = template.format_map(values)
            run = _run(entry, source["train"], _with_widths(values, task))
            if (
                name in (*runs, GIVEN, "text", "slurm")
                or name.startswith((".", "-"))
                or "/" in name
            ):
                raise ValueError(f"'{name}' cannot name a run, or names two")
            for need in set(run.needs) - runs.keys():
                raise ValueError(f"{name} needs '{need}', which is no run before it")
            runs[name] = run
    if task != BILINGUAL and any(run.teacher or run.policies for run in runs.values()):
        raise ValueError(f"teachers and policies need the task {BILINGUAL}")
    if task == MULTILINGUAL:
        parse_pairs(settings["pairs"])
    elif settings.get(FOR_EACH_PAIR):
        raise ValueError(f"{FOR_EACH_PAIR} needs the task {MULTILINGUAL}")
    if task not in MONOLINGUAL and source["bleu"] not in ("sacrebleu", "tokenised"):
        raise ValueError("bleu must be sacrebleu or tokenised")
    return Recipe(
        title=source["title"],
        scale=scale,
        settings=settings,
        bleu="none" if task in MONOLINGUAL else source["bleu"],
        task=task,
        test=bool(source.get("test", True)),
        decode=_flags(source.get("decode", ""), settings),
        runs=runs,
        oracles={
            name: {
                entry["cell"].format_map(values): entry["run"].format_map(values)
                for values in _each(entry["each"], settings)
            }
            for name, entry in source.get("oracles", {}).items()
        },
        tables=[_table(one, settings) for one in source["tables"]],
    )


def _run(entry: dict[str, Any], common: str, values: Mapping[str, Any]) -> Run:
    parts = {key: value for key, value in entry.items() if key != "each"}
    if "train" in parts:
        parts["train"] = _flags(f"{common} {parts['train']}", values)
    elif "start" not in parts:
        raise ValueError("a run needs `train` or `start`")
    parts.update({key: _flags(parts.get(key, ""), values) for key in ("grid", "probe")})
    parts["policies"] = {
        name: _flags(policy, values) if isinstance(policy, str) else dict(policy)
        for name, policy in parts.get("policies", {}).items()
    }
    parts.update(
        {key: parts[key].format_map(values) for key in parts.keys() & {"start", "teacher"}}
    )
    return Run(**parts)


def _table(entry: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """As `experiment.json` holds it: a label for each row and column, and a list of cells a row."""
    columns, shown = entry.get("columns", {}), entry.get("show", ["bleu"])
    if not shown or set(shown) - set(_FIGURES):
        raise ValueError(f"a table can show {', '.join(_FIGURES)}, not {shown}")
    rows = []
    for row in entry["rows"]:
        published = row.get("paper", [])
        figures = iter(published if isinstance(published, list) else [published])
        for known in _each(row.get("each"), settings):
            cells = [
                {
                    "system": row["system"].format_map(values),
                    "against": row.get("against", "").format_map(values) or None,
                    "paper": next(figures, None),
                    **({"deeper": row["deeper"].format_map(values)} if "deeper" in row else {}),
                }
                for values in _each(columns, known)
            ]
            rows.append({"label": row["label"].format_map(known), "cells": cells})
    return {
        "title": entry["title"],
        "show": shown,
        "columns": [
            ", ".join(f"{k} = {one[k]}" for k in columns) for one in _each(columns, settings)
        ],
        "rows": rows,
    }
