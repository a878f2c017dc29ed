"""Beginning an experiment's folder, which only the same experiment may go on in."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_text
from depthplug.base.records import read_record
from depthplug.recipes.experiment import Experiment, trains_selector
from depthplug.recipes.steps import Job
from depthplug.runs.folder import data_fingerprint, differences, fingerprint
from depthplug.search import policy
from depthplug.text.lines import read_aligned, read_lines
from depthplug.text.vocabulary import Vocabulary

FORMAT_VERSION = 1
_INPUTS = {"data": "other training data", "start": "another --start", "text": "another --text"}


def begin(experiment: Experiment, jobs: Sequence[Job]) -> None:
    """Write what the commands of these jobs read, and what `depthplug table` does."""
    recipe, out = experiment.recipe, experiment.out
    vocabulary, path = Vocabulary.read(experiment.data, *experiment.langs), out / "experiment.json"
    # gpu_tokens only shares out the batch, so it may follow the hardware.
    settings = {key: value for key, value in recipe.settings.items() if key != "gpu_tokens"}
    identity = {
        "settings": {"title": recipe.title, "scale": recipe.scale, **settings},
        "inputs": dict(_inputs(experiment)),
        "runs": {
            name: {**asdict(one), "decode": recipe.decode} for name, one in recipe.runs.items()
        },
    }
    texts = dict(x for one in experiment.directions for x in _texts(experiment, vocabulary, one))
    if path.is_file():
        _continue(identity, read_record(path, FORMAT_VERSION), out)
    for file, lines in texts.items():
        if not file.is_file():
            write_text(file, "".join(f"{line}\n" for line in lines))
        elif list(read_lines(file)) != lines:
            raise DepthplugError(f"{file} is not from {experiment.data}: choose another folder")
    record = {
        "format_version": FORMAT_VERSION,
        **identity,
        "bleu": recipe.bleu,
        "test": recipe.test,
        "task": recipe.task,
        "pairs": recipe.pairs,
        "target_lang": experiment.langs[1],
        "lowercase": vocabulary.pipeline.lowercase,
        "oracles": recipe.oracles,
        "tables": recipe.tables,
    }
    write_text(path, json.dumps(record, indent=2, ensure_ascii=False) + "\n")
    for job in jobs:
        job.folder.mkdir(parents=True, exist_ok=True)
        for label, entry in recipe.runs[job.run].policies.items():
            if isinstance(entry, dict):
                content = json.dumps({"format_version": policy.FORMAT_VERSION, **entry})
                write_text(job.folder / label / "policy.json", content + "\n")


def _continue(identity: dict[str, dict[str, Any]], earlier: dict[str, Any], out: Path) -> None:
    """Refuse what contradicts the `earlier` record, and add what only that knows."""
    for part, entries in identity.items():
        old = earlier.get(part, {})
        entries |= {key: one for key, one in old.items() if key not in entries}
        for key in differences(old, entries):
            if part == "runs" and not any((out / key).glob("seed-*/[!.]*")):
                continue
            difference = {
                "settings": f"{key} = {old[key]}, not {entries[key]}",
                "inputs": _INPUTS.get(key),
                "runs": f"other flags for {key}",
            }[part]
            advice = "choose another folder" + f", or remove {out / key}" * (part == "runs")
            raise DepthplugError(f"{out} was begun with {difference}: {advice}")


def _inputs(experiment: Experiment) -> Iterator[tuple[str, str]]:
    yield "data", data_fingerprint(experiment.data)
    for name, path in ("start", experiment.start), ("text", experiment.teacher_text):
        if path is not None and path.is_file():
            yield name, fingerprint([path])


def _texts(
    experiment: Experiment, vocabulary: Vocabulary, suffix: str
) -> Iterator[tuple[Path, list[str]]]:
    from depthplug.text.processor import TextProcessor

    data, recipe, langs = experiment.data, experiment.recipe, experiment.directions[suffix]
    limit, stored, runs = recipe.settings["lines"] or None, suffix, recipe.runs.values()
    if suffix and not (data / f"text/test{suffix}.{langs[0]}").is_file():
        stored = f".{langs[1]}-{langs[0]}"
    parts = {"valid": slice(None)}
    if any(one.probe for one in runs):
        parts["probed"] = slice(recipe.settings.get("probed_lines") or None)
    if any(trains_selector(entry) for one in runs for entry in one.policies.values()):
        parts.update(odd=slice(0, None, 2), even=slice(1, None, 2))
    for split, named in ("valid", parts), ("test", {"test": slice(None)}):
        paths = [data / f"text/{split}{stored}.{lang}" for lang in langs]
        columns = list(map(list, zip(*islice(read_aligned(paths), limit), strict=True)))
        for name, part in named.items():
            for lang, lines in zip(langs, columns, strict=True):
                yield experiment.out / f"text/{name}{suffix}.{lang}", lines[part]
    standard = data.with_name("tok") / f"test.{langs[1]}"
    if standard.with_name("corpus.json").is_file() and data.name == "bin":
        tokenised = list(islice(read_lines(standard), limit))
    else:
        tokenised = list(map(TextProcessor(vocabulary, langs[1]).words, columns[1]))
    yield experiment.out / f"text/test{suffix}.tokenised", tokenised
