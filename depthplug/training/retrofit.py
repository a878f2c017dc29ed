"""Giving a trained model exit blocks and a shortlist. Its own weights stay as they are."""

import copy
import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

import torch

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_folder
from depthplug.corpus.binarize import write_sentences
from depthplug.corpus.cooccurrence import build_shortlist
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.folder import read_folder, write_folder
from depthplug.losses.blocks import best_copies
from depthplug.losses.exits import Batch
from depthplug.nn.model import TranslationModel
from depthplug.search.shortlist import Shortlist
from depthplug.training import examples
from depthplug.training.budget import Budget, as_flags, train_for
from depthplug.training.examples import Example, Row
from depthplug.training.folders import UNFINISHED, begun
from depthplug.translator.api import Translator
from depthplug.translator.building import build_model
from depthplug.translator.loading import Stock, load_translator

logger = logging.getLogger(__name__)

SHORTLIST = "shortlist.json"
_TRANSLATING_SHARE, _WORKING_SHARE = 0.3, 0.95  # of the budget. The rest is for files and the grid.
_RELATIVE_RATE = 0.01  # Adam's, as a share of a typical weight. T5's are ten times others'.
_HELD_OUT, _CHOOSING_TOKENS = 200, 1000
_MISSED_SHARE = 0.015  # of the held-out tokens may be missing from their shortlists.
_FREQUENT_SHARE = 0.995  # of the target tokens are in every sentence's shortlist.


@dataclass(frozen=True, kw_only=True)
class Retrofit:
    """One run, which keeps all that it has done so far in a folder `UNFINISHED` of `out`.

    Attributes:
        original: on the CPU and not packed, with its language pair chosen.
        precision: in which the original's weights are stored.
        quick_precision: in which it translates.
        depths, block_layers: as --exit-blocks and --exit-block-layers.
    """

    original: Translator
    precision: str
    quick_precision: str
    rows: list[Row]
    depths: tuple[int, ...]
    block_layers: int
    seconds: float
    device: torch.device
    out: Path

    def __post_init__(self) -> None:
        examples.split(self.rows, _HELD_OUT)
        model = self.original.model
        layers, pair = model.decoder.config.block_layers, model.traits.block_pair
        if (kept := sorted({*self.all_depths} - {*self.depths})) and (
            layers != self.block_layers or pair not in (None, self.original.pair)
        ):
            raise DepthplugError(
                f"its --decoder-depth {kept[0]} has --exit-block-layers {layers}"
                f"{f' and is for {pair}' * bool(pair)}, as all its blocks must: "
                "ask for that depth too, or retrofit the original model"
            )

    @property
    def all_depths(self) -> list[int]:
        """With those of an earlier retrofit."""
        return sorted({*self.original.model.decoder.config.exit_blocks, *self.depths})

    @property
    def work(self) -> Path:
        return self.out / UNFINISHED

    @property
    def held_out(self) -> list[Row]:
        return examples.split(self.rows, _HELD_OUT)[0]

    def begun(self) -> AbstractContextManager[None]:
        vocabulary, weights = self.original.vocabulary, self.original.model.parameters()
        identity = {
            "model": [float(one.detach().flatten()[-1]) for one in weights],
            "-s or -t": [vocabulary.source_lang, vocabulary.target_lang],
            "--text": examples.fingerprint(self.rows),
            "--decoder-depth or --exit-block-layers": [*self.depths, self.block_layers],
        }

        def fill(folder: Path) -> None:
            (start := folder / UNFINISHED / "start").mkdir()
            write_folder(self.original.model, vocabulary, start)

        return begun(self.out, "retrofit", identity, fill)

    def run(self) -> tuple[Path, Path]:
        """Write the model and its shortlist. Returns the files of held-out sources and targets."""
        found, spent, paths = self._translate()
        examples.check_usable(found)
        tokens = sum(len(one.target) for one in found)
        logger.info("training on %d sentences with %d target tokens", len(found), tokens)
        flags = [*self._write_data(found), *self._training_flags(self._copies(found))]
        seconds = max(self.seconds * _WORKING_SHARE - spent, self.seconds * _TRANSLATING_SHARE)
        flags += ["--disable-validation", "--valid-subset", "train"]  # fairseq opens it even so.
        checkpoint, updates = train_for(Budget(seconds=seconds), flags, self.work / "training")
        logger.info("the exit blocks have had %d updates", updates)
        self._write_shortlist(found)
        self._write_model(Checkpoint.read(checkpoint))
        return paths

    @cached_property
    def _teacher(self) -> Translator:
        start, vocabulary = self.work / "start", self.original.vocabulary
        whole = load_translator(start, Stock(), False, self.device, self.quick_precision)
        return whole.for_pair(vocabulary.source_lang, vocabulary.target_lang)

    def _translate(self) -> tuple[list[Example], float, tuple[Path, Path]]:
        teacher, (held_out, rows) = self._teacher, examples.split(self.rows, _HELD_OUT)
        paths = examples.write_held_out(teacher, held_out, self.work)
        seconds = self.seconds * _TRANSLATING_SHARE
        if (self.work / "data").is_dir():  # Training has begun, so it gets any further minutes.
            seconds = 0
        return *examples.collect(teacher, rows, seconds, self.work / "examples"), paths

    def _write_data(self, found: list[Example]) -> list[str]:
        """Returns the flags that name it."""
        vocabulary, folder = self.original.vocabulary.spelled_out(), self.work / "data"
        langs = vocabulary.source_lang, vocabulary.target_lang
        langs = ("source", "target") if langs[0] == langs[1] else langs
        if not folder.is_dir():
            with whole_folder(folder) as scratch:
                replace(vocabulary, source_lang=langs[0], target_lang=langs[1]).write(scratch)
                sides = zip(langs, self.original.model.parts, zip(*found, strict=True), strict=True)
                for lang, stack, sentences in sides:
                    name = f"train.{'-'.join(langs)}.{lang}"
                    write_sentences(scratch / name, stack.dictionary, list(sentences))
        return [str(folder.absolute()), "-s", langs[0], "-t", langs[1]]

    def _copies(self, found: list[Example]) -> str:
        """The value of --exit-block-copies, chosen on sentences of a middling length."""
        model = self.original.model
        model = model if self.device.type == "cpu" else copy.deepcopy(model).to(self.device)
        ordered = sorted(found, key=lambda one: len(one.target))[len(found) // 2 :]
        some = ordered[: max(_CHOOSING_TOKENS // len(ordered[0].target), 1)]
        batch = Batch(*(one.to(self.device) for one in examples.as_batch(self.original, some)))
        copies = best_copies(*model.parts, batch, self.depths, self.block_layers)
        return ",".join(str(one + 1) for one in copies)

    def _training_flags(self, copies: str) -> list[str]:
        layer, is_cpu = self.original.model.decoder.layers[-1], self.device.type == "cpu"
        typical = median(float(one.std()) for one in layer.state_dict().values() if one.dim() == 2)
        values: dict[str, Any] = {
            "user-dir": Path(__file__).parents[1],
            "task": "depth_translation",
            "arch": "depth_transformer",
            "criterion": "exit_block_loss",
            "finetune-from-model": (self.work / "start").absolute(),
            "exit-blocks": ",".join(map(str, self.depths)),
            "exit-block-layers": self.block_layers,
            "exit-block-copies": copies,
            "optimizer": "adam",
            "adam-betas": "(0.9, 0.98)",
            "lr": f"{_RELATIVE_RATE * typical:.2g}",
            "dropout": 0,
            "autocast": "auto",
            "max-tokens": 2048 if is_cpu else 8192,
            "required-batch-size-multiple": 1,
            "num-workers": 0 if is_cpu else 1,
            "distributed-world-size": 1,
        }
        return as_flags(
            values | ({"cpu": True} if is_cpu else {"device-id": self.device.index or 0})
        )

    def _write_shortlist(self, found: list[Example]) -> None:
        sources, targets = (list(map(torch.tensor, one)) for one in zip(*found, strict=True))
        counts = torch.cat(targets).bincount().sort(descending=True).values
        frequent = int((counts.cumsum(0) < _FREQUENT_SHARE * counts.sum()).sum()) + 1
        dictionaries = (one.dictionary for one in self.original.model.parts)
        shortlist = build_shortlist(
            (sources, targets), *dictionaries, frequent=frequent, per_token=20
        )
        checked = list(examples.translated(self._teacher, [one[:1] for one in self.held_out]))
        _widened(shortlist, checked).write(self.out / SHORTLIST, self.original.vocabulary)

    def _write_model(self, trained: Checkpoint) -> None:
        """Of the checkpoint, only the blocks count."""
        start, vocabulary = read_folder(self.work / "start"), self.original.vocabulary
        new = tuple(f"decoder.blocks.{depth}." for depth in self.depths)
        blocks = {name: one for name, one in trained.weights.items() if name.startswith(new)}
        kept = {name: one for name, one in start.weights.items() if not name.startswith(new)}
        depths = ",".join(map(str, self.all_depths))
        options = replace(start.options, exit_blocks=depths, exit_block_layers=self.block_layers)
        joined = replace(start, options=options, weights=kept | blocks, traits=trained.traits)
        model = build_model(TranslationModel, joined, vocabulary, torch.device("cpu"), None)
        write_folder(
            model, vocabulary, self.out, precision=self.precision, defaults=self.original.defaults
        )


def _widened(shortlist: Shortlist, held_out: list[Example]) -> Shortlist:
    """With as many of the dictionary's first types as it takes to hold what the model writes.

    Three misses are added to those that are seen, so a short text cannot pass by chance.
    """
    missed = sorted(
        token
        for source, target in held_out
        for token, has in zip(
            target, shortlist.allowed(torch.tensor([source]))[0, target], strict=True
        )
        if not has
    )
    spare = int(_MISSED_SHARE * sum(len(one.target) for one in held_out)) - 3
    if len(missed) <= spare:
        return shortlist
    frequent = shortlist.frequent.clone()
    frequent[: missed[-spare - 1] + 1 if spare >= 0 else None] = True
    logger.info("the text is too short for a narrow shortlist: it has %d types", frequent.sum())
    return replace(shortlist, frequent=frequent)
