"""Giving a trained model exit blocks and a shortlist. Its own weights stay as they are."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor

from depthplug.base.errors import DepthplugError, flag
from depthplug.base.outputs import whole_folder
from depthplug.corpus.binarize import write_sentences
from depthplug.corpus.cooccurrence import build_shortlist
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.folder import read_folder, write_folder
from depthplug.nn.blocks import FLAGS, NONE
from depthplug.nn.model import TranslationModel
from depthplug.nn.model_config import BLOCK_OPTIONS, ModelConfig
from depthplug.nn.traits import Traits
from depthplug.runs.folder import UNFINISHED, begun
from depthplug.search.shortlist import Shortlist
from depthplug.training import examples
from depthplug.training.budget import Budget, as_flags, train_for
from depthplug.training.copying import starting_blocks
from depthplug.training.examples import Example, Row
from depthplug.translator.api import Translator
from depthplug.translator.building import build_model
from depthplug.translator.loading import Stock, load_translator

logger = logging.getLogger(__name__)

SHORTLIST = "shortlist.json"
# Of the budget. The rest is for files and the grid.
_TRANSLATING_SHARE, _WORKING_SHARE = 0.25, 0.95
_RELATIVE_RATE = 0.003  # Adam's, as a share of a typical weight. T5's are ten times others'.
_HELD_OUT = 200
_MISSED_SHARE = 0.015  # of the held-out tokens may be missing from their shortlists.
_FREQUENT_SHARE = 0.995  # of the target tokens are in every sentence's shortlist.
_NAMES = {key: flag(key) for key in BLOCK_OPTIONS} | {x: f"--{y}-depth" for y, x in FLAGS.items()}


@dataclass(frozen=True, kw_only=True)
class Retrofit:
    """One run, which keeps all that it has done so far in a folder `UNFINISHED` of `out`.

    Attributes:
        original: on the CPU and not packed, with its language pair chosen.
        precision: in which the original's weights are stored.
        quick_precision: in which it translates.
        options: the original's, but with the new blocks in place of any that it has.
    """

    original: Translator
    precision: str
    quick_precision: str
    rows: list[Row]
    options: ModelConfig
    seconds: float
    device: torch.device
    out: Path

    def __post_init__(self) -> None:
        examples.split(self.rows, _HELD_OUT)
        model, joined = self.original.model, self._joined
        had, pair = model.options, model.traits.block_pair
        shapes = {(one.exit_block_layers, one.exit_block_ffn_dim) for one in (had, joined)}
        if len(shapes) == 1 and pair in (None, self.original.pair):
            return
        for name in FLAGS:
            kept = {*joined.stack(name).exit_blocks} - {*self.options.stack(name).exit_blocks}
            if kept:
                raise DepthplugError(
                    f"its --{name}-depth {min(kept)} has --exit-block-layers "
                    f"{had.exit_block_layers} and --exit-block-ffn-dim {had.exit_block_ffn_dim}"
                    f"{f' and is for {pair}' * bool(pair)}, as all its blocks must: "
                    "ask for that depth too, or retrofit the original model"
                )

    @property
    def _joined(self) -> ModelConfig:
        """With the blocks of an earlier retrofit."""
        both, lists = (self.original.model.options, self.options), {}
        for name, key in FLAGS.items():
            depths = sorted({depth for one in both for depth in one.stack(name).exit_blocks})
            lists[key] = ",".join(map(str, depths)) or NONE
        return replace(self.options, **lists)  # type: ignore[arg-type]

    @property
    def cells(self) -> list[tuple[int, ...]]:
        """All that have an exit block in the decoder, and will read what their encoder gives."""
        encoder, decoder = map(self._joined.stack, FLAGS)
        return list(product((encoder.layers, *encoder.exit_blocks), decoder.exit_blocks))

    @property
    def work(self) -> Path:
        return self.out / UNFINISHED

    @property
    def held_out(self) -> list[Row]:
        return examples.split(self.rows, _HELD_OUT)[0]

    def begun(self) -> AbstractContextManager[object]:
        vocabulary, weights = self.original.vocabulary, self.original.model.parameters()
        identity = {
            "model": [float(one.detach().flatten()[-1]) for one in weights],
            "-s or -t": [vocabulary.source_lang, vocabulary.target_lang],
            "--text": examples.fingerprint(self.rows),
            "--tokenized": self.original.tokenized,
            **{_NAMES[key]: self.options.flags[key] for key in BLOCK_OPTIONS},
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
        flags = [*self._write_data(found), *self._training_flags(self._write_start(found))]
        seconds = max(self.seconds * _WORKING_SHARE - spent, self.seconds * _TRANSLATING_SHARE)
        flags += ["--disable-validation", "--valid-subset", "train"]  # fairseq opens it even so.
        checkpoint, updates = train_for(Budget(seconds=seconds), flags, self.work / "training")
        logger.info("the exit blocks have had %d updates", updates)
        self._write_shortlist(found)
        trained, new = Checkpoint.read(checkpoint), tuple(f"{name}.blocks." for name in FLAGS)
        blocks = {name: one for name, one in trained.weights.items() if name.startswith(new)}
        write_folder(
            self._with_blocks(self._joined, blocks, trained.traits),
            self.original.vocabulary,
            self.out,
            precision=self.precision,
            defaults=self.original.defaults,
        )
        return paths

    @cached_property
    def _teacher(self) -> Translator:
        vocabulary, tokenized = self.original.vocabulary, self.original.tokenized
        start = self.work / "start"
        whole = load_translator(start, Stock(), tokenized, self.device, self.quick_precision)
        return whole.for_pair(vocabulary.source_lang, vocabulary.target_lang)

    def _translate(self) -> tuple[list[Example], float, tuple[Path, Path]]:
        teacher, (held_out, rows) = self._teacher, examples.split(self.rows, _HELD_OUT)
        paths = examples.write_held_out(teacher, held_out, self.work)
        seconds = self.seconds * _TRANSLATING_SHARE
        if (self.work / "data").is_dir():  # Training has begun, so it gets any further minutes.
            seconds = 0
        work = partial(examples.translated, teacher)
        found, spent = examples.collect(work, rows, seconds, self.work / "examples")
        return [Example(*one) for one in found], spent, paths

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

    def _write_start(self, found: list[Example]) -> Path:
        """The model with its new blocks, as they are before any training."""
        model, folder = self.original.model, self.work / "blocks"
        if not folder.is_dir():
            blocks = starting_blocks(self._teacher, model.state_dict(), self.options, found)
            with whole_folder(folder) as scratch:
                start = self._with_blocks(self.options, blocks, model.traits)
                write_folder(start, self.original.vocabulary, scratch)
        return folder

    def _with_blocks(
        self, options: ModelConfig, blocks: dict[str, Tensor], traits: Traits
    ) -> TranslationModel:
        """The original with those of its blocks that the `options` name, or else with `blocks`."""
        start = read_folder(self.work / "start")
        replaced = {".".join(name.split(".")[:3]) + "." for name in blocks}
        for name, stack in self.original.model.stacks.items():
            gone = {*stack.config.exit_blocks} - {*options.stack(name).exit_blocks}
            replaced |= {f"{name}.blocks.{depth}." for depth in gone}
        kept = {x: one for x, one in start.weights.items() if not x.startswith(tuple(replaced))}
        joined = replace(start, options=options, weights=kept | blocks, traits=traits)
        vocabulary = self.original.vocabulary
        return build_model(TranslationModel, joined, vocabulary, torch.device("cpu"), None)

    def _training_flags(self, start: Path) -> list[str]:
        layer, is_cpu = self.original.model.decoder.layers[-1], self.device.type == "cpu"
        typical = median(float(one.std()) for one in layer.state_dict().values() if one.dim() == 2)
        values: dict[str, Any] = {
            "user-dir": Path(__file__).parents[1],
            "task": "depth_translation",
            "arch": "depth_transformer",
            "criterion": "exit_block_loss",
            "finetune-from-model": start.absolute(),
            "exit-block-types": 2048 if is_cpu else 4096,
            # What a beam has found teaches a block to need none.
            "exit-block-targets": 0.5 if len(self.rows[0]) == 1 else 0,
            "optimizer": "adam",
            "adam-betas": "(0.9, 0.98)",
            "lr": f"{_RELATIVE_RATE * typical:.2g}",
            "dropout": 0,
            "autocast": "auto",
            "max-tokens": 1536 if is_cpu else 8192,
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
