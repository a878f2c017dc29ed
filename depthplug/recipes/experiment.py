"""A recipe on some data: the commands of each run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import depthplug
from depthplug.base.errors import DepthplugError
from depthplug.recipes.batches import share_out
from depthplug.recipes.recipe import FOR_EACH_PAIR, GIVEN, Recipe
from depthplug.recipes.samples import round_robin_tokens, training_samples
from depthplug.recipes.steps import LAST_CHECKPOINT, TRAINED, Job, Step, depthplug_step
from depthplug.runs.machines import Machines
from depthplug.text.lines import find_file
from depthplug.text.vocabulary import Vocabulary, language_pair, split_pair

NO_DATA = "SOURCE", "TARGET"
"""The languages of a dry run whose data is not there yet."""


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
        user_dir: the user's package, which imports the plugin in its turn.
    """

    recipe: Recipe
    data: Path
    out: Path
    langs: tuple[str, str]
    start: Path | None = None
    text: Path | None = None
    user_dir: Path | None = None

    @property
    def directions(self) -> dict[str, tuple[str, str]]:
        """The languages of each test set, by what follows "test" in the names of its files."""
        return {f".{one}": split_pair(one) for one in self.recipe.pairs} or {"": self.langs}

    @property
    def teacher_text(self) -> Path | None:
        name = f"{self.text}.{self.langs[0]}"
        return self.text and (find_file(name) or (Path(name) if self.langs == NO_DATA else None))

    @property
    def _importing(self) -> list[object]:
        return ["--user-dir", self.user_dir] if self.user_dir else []

    def folder(self, name: str, seed: int) -> Path:
        return self.out / name / f"seed-{seed}"

    def model(self, name: str, seed: int) -> Path:
        if name == GIVEN:
            if self.start is None or not self.start.is_file():
                other = " (`depthplug train --like` and `--teacher` take any model)" * bool(
                    self.start
                )
                raise DepthplugError(
                    f"this recipe needs --start with a checkpoint{other}: {self.start}"
                )
            return self.start
        run = self.recipe.runs[name]
        if not run.train and run.start is not None:
            return self.model(run.start, seed)
        return self.folder(name, seed) / "model.pt"

    def job(self, name: str, seed: int, machines: Machines) -> Job:
        """With the steps that are not finished."""
        run = self.recipe.runs[name]
        training = self._training(name, seed, machines) if run.train else ()
        scoring = (self._scoring(name, seed, suffix, machines) for suffix in self.directions)
        steps = [one for one in chain(training, *scoring) if not one.makes.exists()]
        needs = [self.model(one, seed) for one in run.needs]
        return Job(name, seed, self.folder(name, seed), steps, needs)

    def _training(self, name: str, seed: int, machines: Machines) -> Iterator[Step]:
        run, settings = self.recipe.runs[name], self.recipe.settings
        folder, data, model = self.folder(name, seed), self.data, self.model(name, seed)
        if model.exists():
            return
        if run.teacher is not None:
            data = folder / "data"
            yield from self._distilling(self.model(run.teacher, seed), data, machines)
        saved = (folder / LAST_CHECKPOINT).parent
        flags = [str(data), "--user-dir", str(self.user_dir or Path(depthplug.__file__).parent)]
        flags += ["--task", self.recipe.task]
        if self.recipe.pairs:
            flags += ["--lang-pairs", ",".join(self.recipe.pairs)]
        elif not self.recipe.monolingual:
            flags += ["-s", self.langs[0], "-t", self.langs[1]]
        batch, gpu_tokens = settings["batch"], settings["gpu_tokens"]
        samples = training_samples(self.data, [*flags, *run.train])
        whole = batch
        if settings.get(FOR_EACH_PAIR):
            whole = round_robin_tokens(self.data, self.recipe.pairs, batch)
        batching = share_out(whole, gpu_tokens, machines.ranks, samples)
        flags += ["--max-tokens-valid", str(min(batch, gpu_tokens)), *run.train, *batching.flags]
        flags += ["--seed", str(seed), "--save-dir", str(saved), "--no-epoch-checkpoints"]
        flags += ["--keep-interval-updates", str(max(settings["average"], 1))]
        if run.start is not None:
            flags += ["--finetune-from-model", str(self.model(run.start, seed))]
        yield Step(machines.command(f"{name}-{seed}", flags), folder / TRAINED, batching)
        which = ("--last", settings["average"]) if settings["average"] else ("--best", 1)
        yield depthplug_step(model, "average", saved, *which, *self._importing, "--out", model)

    def _distilling(self, teacher: Path, data: Path, machines: Machines) -> Iterator[Step]:
        source, target = self.langs
        if (text := self.teacher_text) is None:
            raise DepthplugError(
                f"this recipe needs --text PREFIX, with PREFIX.{source}: {self.text}"
            )
        # The reader knows a compressed file by its first bytes, whatever its name.
        sources, targets = (data.with_name(f"taught.{lang}") for lang in self.langs)
        yield Step(["ln", "-sf", str(text), str(sources)], sources)
        decoding = self._decoding(teacher, self.langs, machines)
        files = "--input", text, "--output", targets
        yield depthplug_step(targets, "translate", *decoding, "--bare", *files)
        splits = "--train", data.with_name("taught"), "--valid", self.out / "text/valid"
        like = "--like", self.data, "--keep-duplicates", "--keep-overlap", "--out", data
        yield depthplug_step(data, "prepare", "-s", source, "-t", target, *splits, *like)

    def _loading(self, model: Path, langs: tuple[str, str], machines: Machines) -> list[object]:
        flags: list[object] = [model, *self._importing]
        if not self.recipe.monolingual:
            flags += ["--data", self.data] * (model == self.start)
            flags += ["-s", langs[0], "-t", langs[1]] * (
                model == self.start or bool(self.recipe.pairs)
            )
        return [*flags, *["--device", "cpu"] * machines.cpu]

    def _decoding(self, model: Path, langs: tuple[str, str], machines: Machines) -> list[object]:
        return [*self._loading(model, langs, machines), *self.recipe.decode]

    def _scoring(self, name: str, seed: int, suffix: str, machines: Machines) -> Iterator[Step]:
        recipe, langs, model = self.recipe, self.directions[suffix], self.model(name, seed)
        run, folder = recipe.runs[name], self.folder(name, seed)
        decoding, out = self._decoding(model, langs, machines), folder / f"test{suffix}"

        def text(split: str) -> list[object]:
            source, reference = (self.out / f"text/{split}{suffix}.{lang}" for lang in langs)
            return ["--source", source, *["--reference", reference] * (not recipe.monolingual)]

        loading = self._loading(model, langs, machines)
        if recipe.validates:
            file = folder / f"valid{suffix}.json"
            yield depthplug_step(file, "score", *loading, *text("valid"), "--out", file)
        if run.probe:
            file = folder / f"probe{suffix}/probe.json"
            yield depthplug_step(
                file, "probe", *loading, *text("probed"), *run.probe, "--out", file.parent
            )
        if not recipe.test:
            return
        if recipe.monolingual:
            file = out / "score.json"
            yield depthplug_step(file, "score", *decoding, *run.grid, *text("test"), "--out", file)
            return
        policies: list[object] = []
        for label, entry in run.policies.items():
            file = folder / label / "policy.json"
            policies += ["--policy-file", file]
            tuning = text("valid")
            if trains_selector(entry):  # It learns from the odd lines, and is tuned on the even.
                selector = folder / f"{label}-untuned.json"
                yield depthplug_step(
                    selector, "selector", *decoding, *text("odd"), "--out", selector
                )
                tuning = [*text("even"), "--selector", selector]
            if isinstance(entry, list):
                yield depthplug_step(file, "tune", *decoding, *tuning, *entry, "--out", file.parent)
        title = ", ".join(filter(None, [name, suffix[1:], f"seed {seed}"]))
        beams = () if "--other-beams" in " ".join(run.grid) else ("--other-beams", "none")
        flags = *decoding, *text("test"), *run.grid, *beams, *policies, "--label", title
        yield depthplug_step(out / "grid.json", "grid", *flags, "--out", out)


def trains_selector(policy: object) -> bool:
    """Whether a run's `policy` is tuned, and names the selector."""
    return isinstance(policy, list) and "selector" in re.split("[ ,=]", " ".join(policy))
