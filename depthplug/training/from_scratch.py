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
from depthplug.formats.folder import write_folder
from depthplug.runs.folder import FORMAT_VERSION, UNFINISHED
from depthplug.text.vocabulary import Vocabulary
from depthplug.training.budget import Budget, as_flags, checkpoint_in, train_for
from depthplug.training.choices import (
    Corpus,
    Machine,
    Plan,
    flags_for,
    left_by,
    plan_for,
)
from depthplug.translator.loading import Stock, load_translator

logger = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.pt"
_CHECKED_PAIRS = 200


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
        seconds, updates: one of them is 0.
        passed_on: the user's own flags for fairseq-train.
    """

    data: Path
    vocabulary: Vocabulary
    seconds: float
    updates: int
    device: torch.device
    passed_on: list[str]
    out: Path

    def run(self) -> None:
        """Write the model, as an export and as a checkpoint for fairseq's commands."""
        work, vocabulary = self.out / UNFINISHED, self.vocabulary
        chosen, budget = self._choices(work)
        plugin = {"user-dir": Path(__file__).parents[1]}
        langs = {"source-lang": vocabulary.source_lang, "target-lang": vocabulary.target_lang}
        validation = {"validate-interval": 10**9}  # So it comes with each checkpoint alone.
        flags = left_by(self.passed_on, {**plugin, **langs, **chosen, **validation})
        words = [str(self.data.absolute()), *as_flags(flags), *self.passed_on]
        checkpoint, updates = train_for(budget, words, work)
        logger.info("the model has had %d updates", updates)
        average([checkpoint], self.out / CHECKPOINT)  # It leaves the optimiser out.
        trained = load_translator(checkpoint, Stock(), device="cpu", packed=False)
        write_folder(trained.model, trained.vocabulary, self.out)

    def _choices(self, work: Path) -> tuple[dict[str, Any], Budget]:
        corpus, machine = measure(self.data, self.vocabulary), Machine.of(self.device)
        plan, record = plan_for(corpus, machine, self.seconds, self.updates), work / "plan.json"
        if checkpoint_in(work).is_file():
            with stored_record(record, FORMAT_VERSION) as earlier:
                plan = Plan(*map(earlier.__getitem__, Plan._fields))
        write_json(record, {"format_version": FORMAT_VERSION, **plan._asdict()})
        flags, saving = flags_for(plan, corpus, machine)
        return flags, Budget(self.seconds, self.updates, plan.warmup, saving)
