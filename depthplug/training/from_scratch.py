"""From prepared data and a budget to a flexible model."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq.data.data_utils import load_indexed_dataset

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_json
from depthplug.base.records import stored_record
from depthplug.corpus.cooccurrence import read_pairs
from depthplug.formats.averaging import average
from depthplug.formats.folder import RECORD, write_folder
from depthplug.runs.folder import FORMAT_VERSION, UNFINISHED
from depthplug.text.vocabulary import Vocabulary
from depthplug.training.budget import Budget, as_flags, checkpoint_in, train_for
from depthplug.training.choices import (
    Corpus,
    Machine,
    Plan,
    Spent,
    flags_for,
    left_by,
    plan_for,
)
from depthplug.translator.loading import Stock, load_translator

logger = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.pt"
_CHECKED_PAIRS = 200
_LEAST_SHARE = 0.2  # of the seconds, which training gets however long preparing has taken


def measure(data: Path, vocabulary: Vocabulary) -> Corpus:
    langs, dictionaries = (vocabulary.source_lang, vocabulary.target_lang), vocabulary.indexed()
    if not all(
        read_pairs(data, one, langs, dictionaries, _CHECKED_PAIRS) for one in ("train", "valid")
    ):
        raise DepthplugError(f"{data} needs binarised train and valid data for {'-'.join(langs)}")
    stems = (data / f"train.{'-'.join(one)}.{langs[1]}" for one in (langs, langs[::-1]))
    whole = next(filter(None, (load_indexed_dataset(str(one)) for one in stems)))
    return Corpus(int(whole.sizes.sum()), len(dictionaries[1]), dictionaries[0] is dictionaries[1])


@dataclass(frozen=True, kw_only=True)
class Training:
    """One run, which keeps what it has done so far in the folder `UNFINISHED` of `out`.

    Attributes:
        seconds, updates: of training, beside the `earlier` ones. One of them is 0.
        preparing: the seconds that the command has taken so far, which the `seconds` include.
        passed_on: the user's own flags for fairseq-train.
        earlier: if the run in `out` was finished and goes on, what it had spent.
    """

    data: Path
    vocabulary: Vocabulary
    seconds: float
    updates: int
    preparing: float
    device: torch.device
    passed_on: list[str]
    user_dir: Path | None
    out: Path
    earlier: Spent | None

    def run(self) -> tuple[int, int]:
        """Write the model, as an export and as a checkpoint. Returns its updates and its width."""
        work, vocabulary, earlier = self.out / UNFINISHED, self.vocabulary, self.earlier
        plan, chosen, budget = self._choices(work)
        plugin = {"user-dir": (self.user_dir or Path(__file__).parents[1]).absolute()}
        if earlier is not None:  # With another seed, it does not begin with the same batches.
            chosen["seed"] = earlier.updates
        langs = {"source-lang": vocabulary.source_lang, "target-lang": vocabulary.target_lang}
        validation = {"validate-interval": 10**9}  # So it comes with each checkpoint alone.
        flags = left_by(self.passed_on, {**plugin, **langs, **chosen, **validation})
        words = [str(self.data.absolute()), *as_flags(flags), *self.passed_on]
        if earlier is not None:
            words += ["--finetune-from-model", str((self.out / CHECKPOINT).absolute())]
        checkpoint, updates = train_for(budget, words, work)
        updates += earlier.updates if earlier else 0
        logger.info("the model has had %d updates", updates)
        average([checkpoint], self.out / CHECKPOINT)  # It leaves the optimiser out.
        trained = load_translator(checkpoint, Stock(), device="cpu", packed=False)
        (export := work / "export").mkdir(
            exist_ok=True
        )  # An earlier model stays until it is whole.
        write_folder(trained.model, trained.vocabulary, export)
        for file in sorted(export.iterdir(), key=lambda one: one.name == RECORD):
            file.replace(self.out / file.name)
        return updates, plan.width

    def _choices(self, work: Path) -> tuple[Plan, dict[str, Any], Budget]:
        corpus, machine = measure(self.data, self.vocabulary), Machine.of(self.device)
        record, preparing, plan = work / "plan.json", self.preparing, None
        if checkpoint_in(work).is_file():
            with stored_record(record, FORMAT_VERSION) as first:
                plan, preparing = Plan(*(first[x] for x in Plan._fields)), first.get("preparing", 0)
        seconds = max(self.seconds - preparing, self.seconds * _LEAST_SHARE)
        if self.seconds and seconds > self.seconds - preparing:
            logger.warning("preparing took %.0f seconds, so this needs more --minutes", preparing)
        plan = plan or plan_for(corpus, machine, seconds, self.updates, self.earlier)
        write_json(
            record, {"format_version": FORMAT_VERSION, "preparing": preparing, **plan._asdict()}
        )
        flags, saving = flags_for(plan, corpus, machine)
        return plan, flags, Budget(seconds, self.updates, plan.warmup, saving)
