"""A recipe on some data: its folder, and the commands of each run."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import depthplug
from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_text
from depthplug.base.records import read_record
from depthplug.recipes.launch import Machines
from depthplug.recipes.recipe import GIVEN, Recipe
from depthplug.search import policy
from depthplug.text.lines import find_file, read_aligned, read_lines
from depthplug.text.vocabulary import Vocabulary, language_pair, split_pair

FORMAT_VERSION = 1
NO_DATA = "SOURCE", "TARGET"
"""The languages of a dry run whose data is not there yet."""
_DEPTHPLUG = sys.executable, "-m", "depthplug"


@dataclass(frozen=True)
class Step:
    """A command, which is finished once `makes` exists.

    Attributes:
        trains: whether all nodes run it. fairseq leaves no sign that it is finished, so `makes`
            is then an empty file for the caller to write.
    """

    command: list[str]
    makes: Path
    trains: bool = False


def languages(recipe: Recipe, data: Path) -> tuple[str, str]:
    """For `Experiment.langs`."""
    if recipe.pairs:
        return split_pair(recipe.pairs[0])
    if recipe.monolingual:
        return (Vocabulary.read_monolingual(data).source_lang,) * 2
    return language_pair(data)


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The paths are absolute, so none can be taken for a flag.

    Attributes:
        data: a folder from `prepare`, or a standard corpus's `bin`.
        langs: the pair, or the first of several, or the one language twice.
        start: the checkpoint that the recipe calls "given".
        text: the prefix of the raw training text, for a teacher to translate.
    """

    recipe: Recipe
    data: Path
    out: Path
    langs: tuple[str, str]
    start: Path | None = None
    text: Path | None = None

    @property
    def _directions(self) -> dict[str, tuple[str, str]]:
        """The languages of each test set, by what follows "test" in the names of its files."""
        return {f".{one}": split_pair(one) for one in self.recipe.pairs} or {"": self.langs}

    def folder(self, name: str, seed: int) -> Path:
        return self.out / name / f"seed-{seed}"

    def model(self, name: str, seed: int) -> Path:
        if name == GIVEN:
            if self.start is None or not self.start.is_file():
                raise DepthplugError(f"this recipe needs --start with a checkpoint: {self.start}")
            return self.start
        run = self.recipe.runs[name]
        if not run.train and run.start is not None:
            return self.model(run.start, seed)
        return self.folder(name, seed) / "model.pt"

    def steps(self, name: str, seed: int, machines: Machines) -> list[Step]:
        training = self._training(name, seed, machines) if self.recipe.runs[name].train else ()
        scoring = (self._scoring(name, seed, suffix, machines) for suffix in self._directions)
        return [*training, *chain.from_iterable(scoring)]

    def _training(self, name: str, seed: int, machines: Machines) -> Iterator[Step]:
        run, settings = self.recipe.runs[name], self.recipe.settings
        folder, data = self.folder(name, seed), self.data
        if run.teacher is not None:
            data = folder / "data"
            yield from self._distilling(self.model(run.teacher, seed), data, machines)
        saved = folder / "checkpoints"
        flags = [str(data), "--user-dir", str(Path(depthplug.__file__).parent)]
        flags += ["--task", self.recipe.task]
        if self.recipe.pairs:
            flags += ["--lang-pairs", ",".join(self.recipe.pairs)]
        elif not self.recipe.monolingual:
            flags += ["-s", self.langs[0], "-t", self.langs[1]]
        flags += [*run.train, *machines.batch_flags(settings["batch"], settings["gpu_tokens"])]
        flags += ["--seed", str(seed), "--save-dir", str(saved), "--no-epoch-checkpoints"]
        flags += ["--keep-interval-updates", str(max(settings["average"], 1))]
        if run.start is not None:
            flags += ["--finetune-from-model", str(self.model(run.start, seed))]
        yield Step(machines.command(f"{name}-{seed}", flags), folder / "trained", trains=True)
        which = ("--last", settings["average"]) if settings["average"] else ("--best", 1)
        model = self.model(name, seed)
        yield _step(model, "average", saved, *which, "--out", model)

    def _distilling(self, teacher: Path, data: Path, machines: Machines) -> Iterator[Step]:
        source, target = self.langs
        name = f"{self.text}.{source}"
        text = find_file(name) or (Path(name) if self.langs == NO_DATA else None)
        if self.text is None or text is None:
            raise DepthplugError(
                f"this recipe needs --text PREFIX, with PREFIX.{source}: {self.text}"
            )
        # The reader knows a compressed file by its first bytes, whatever its name.
        sources, targets = (data.with_name(f"taught.{lang}") for lang in self.langs)
        yield Step(["ln", "-sf", str(text), str(sources)], sources)
        decoding = self._decoding(teacher, self.langs, machines)
        files = "--input", text, "--output", targets
        yield _step(targets, "translate", *decoding, "--no-split-sentences", *files)
        splits = "--train", data.with_name("taught"), "--valid", self.out / "text/valid"
        like = "--like", self.data, "--keep-duplicates", "--keep-overlap", "--out", data
        yield _step(data, "prepare", "-s", source, "-t", target, *splits, *like)

    def _loading(self, model: Path, langs: tuple[str, str], machines: Machines) -> list[object]:
        flags: list[object] = [model]
        if not self.recipe.monolingual:
            flags += ["--data", self.data] * (model == self.start)
            flags += ["-s", langs[0], "-t", langs[1]] * (
                model == self.start or bool(self.recipe.pairs)
            )
        return [*flags, *["--device", "cpu"] * machines.cpu]

    def _decoding(self, model: Path, langs: tuple[str, str], machines: Machines) -> list[object]:
        return [*self._loading(model, langs, machines), *self.recipe.decode]

    def _scoring(self, name: str, seed: int, suffix: str, machines: Machines) -> Iterator[Step]:
        recipe, langs, model = self.recipe, self._directions[suffix], self.model(name, seed)
        run, folder = recipe.runs[name], self.folder(name, seed)
        decoding, out = self._decoding(model, langs, machines), folder / f"test{suffix}"

        def text(split: str) -> list[object]:
            source, reference = (self.out / f"text/{split}{suffix}.{lang}" for lang in langs)
            return ["--source", source, *["--reference", reference] * (not recipe.monolingual)]

        if recipe.validates:
            file, loading = folder / f"valid{suffix}.json", self._loading(model, langs, machines)
            yield _step(file, "score", *loading, *text("valid"), "--out", file)
        if recipe.monolingual:
            file = out / "score.json"
            yield _step(file, "score", *decoding, *run.grid, *text("test"), "--out", file)
            return
        policies: list[object] = []
        for label, entry in run.policies.items():
            file = folder / label / "policy.json"
            policies += ["--policy-file", file]
            if isinstance(entry, list):
                yield _step(file, "tune", *decoding, *text("valid"), *entry, "--out", file.parent)
        title = ", ".join(filter(None, [name, suffix[1:], f"seed {seed}"]))
        flags = *decoding, *text("test"), *run.grid, *policies, "--label", title
        yield _step(out / "grid.json", "grid", *flags, "--out", out)

    def begin(self, jobs: list[tuple[str, int]]) -> None:
        """Write what the commands of these runs and seeds read, and what `depthplug table` does."""
        recipe, path = self.recipe, self.out / "experiment.json"
        vocabulary = Vocabulary.read(self.data, *self.langs)
        # gpu_tokens only shares out the batch, so it may follow the hardware.
        settings = {key: value for key, value in recipe.settings.items() if key != "gpu_tokens"}
        identity = {"title": recipe.title, "scale": recipe.scale, **settings}
        texts = dict(one for suffix in self._directions for one in self._texts(vocabulary, suffix))
        if path.is_file():
            earlier = read_record(path, FORMAT_VERSION)["settings"]
            for key, value in identity.items():
                if earlier.get(key, value) != value:
                    raise DepthplugError(
                        f"{self.out} was begun with {key} = {earlier[key]}, not {value}: "
                        "choose another folder"
                    )
        for file, lines in texts.items():
            if not file.is_file():
                write_text(file, "".join(f"{line}\n" for line in lines))
            elif list(read_lines(file)) != lines:
                raise DepthplugError(f"{file} is not from {self.data}: choose another folder")
        record = {
            "format_version": FORMAT_VERSION,
            "settings": identity,
            "bleu": recipe.bleu,
            "task": recipe.task,
            "pairs": recipe.pairs,
            "target_lang": self.langs[1],
            "lowercase": vocabulary.pipeline.lowercase,
            "oracles": recipe.oracles,
            "tables": recipe.tables,
        }
        write_text(path, json.dumps(record, indent=2, ensure_ascii=False) + "\n")
        for name, seed in jobs:
            self.folder(name, seed).mkdir(parents=True, exist_ok=True)
            for label, entry in recipe.runs[name].policies.items():
                if isinstance(entry, dict):
                    content = json.dumps({"format_version": policy.FORMAT_VERSION, **entry})
                    write_text(self.folder(name, seed) / label / "policy.json", content + "\n")

    def _texts(self, vocabulary: Vocabulary, suffix: str) -> Iterator[tuple[Path, list[str]]]:
        from depthplug.text.processor import TextProcessor

        limit, langs = self.recipe.settings["lines"] or None, self._directions[suffix]
        stored = suffix
        if suffix and not (self.data / f"text/test{suffix}.{langs[0]}").is_file():
            stored = f".{langs[1]}-{langs[0]}"
        for split in "valid", "test":
            paths = [self.data / f"text/{split}{stored}.{lang}" for lang in langs]
            columns = list(map(list, zip(*islice(read_aligned(paths), limit), strict=True)))
            copies = (self.out / f"text/{split}{suffix}.{lang}" for lang in langs)
            yield from zip(copies, columns, strict=True)
        standard = self.data.with_name("tok") / f"test.{langs[1]}"
        if standard.with_name("corpus.json").is_file() and self.data.name == "bin":
            tokenised = list(islice(read_lines(standard), limit))
        else:
            tokenised = list(map(TextProcessor(vocabulary, langs[1]).words, columns[1]))
        yield self.out / f"text/test{suffix}.tokenised", tokenised


def _step(makes: Path, *arguments: object) -> Step:
    """A flag of a run takes the place of the same flag of the recipe, which comes before it."""
    groups: list[list[str]] = [[]]
    for word in map(str, arguments):
        groups += [[]] * word.startswith("--")
        groups[-1] = [*groups[-1], word]
    names = [one[0].partition("=")[0] for one in groups]
    kept = (
        group
        for place, (name, group) in enumerate(zip(names, groups, strict=True))
        if name == "--policy-file" or name not in names[place + 1 :]
    )
    return Step([*_DEPTHPLUG, *chain.from_iterable(kept)], makes)
