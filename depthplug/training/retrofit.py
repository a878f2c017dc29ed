"""Giving a trained model exit blocks and a shortlist. Its own weights stay as they are."""

import copy
import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import torch

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_folder, write_text
from depthplug.corpus.binarize import write_sentences
from depthplug.corpus.cooccurrence import build_shortlist
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.folder import read_folder, write_folder
from depthplug.losses.blocks import best_copies
from depthplug.losses.exits import Batch
from depthplug.nn.model import TranslationModel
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
_HELD_OUT, _FEWEST_ROWS, _CHOOSING_TOKENS = 200, 20, 1000
_FREQUENT_SHARE = 0.995  # of the target tokens are in every sentence's shortlist.


@dataclass(frozen=True, kw_only=True)
class Retrofit:
    """One run, which keeps all that it has done so far in a folder `UNFINISHED` of `out`.

    Attributes:
        original: on the CPU and not packed, with its language pair chosen.
        precision: in which the original's weights are stored.
        depths, block_layers: as --exit-blocks and --exit-block-layers.
    """

    original: Translator
    precision: str
    rows: list[Row]
    depths: tuple[int, ...]
    block_layers: int
    seconds: float
    device: torch.device
    out: Path

    def __post_init__(self) -> None:
        if len(self.rows) < _FEWEST_ROWS:
            raise DepthplugError(
                f"--text has {len(self.rows)} different lines with text, but needs {_FEWEST_ROWS}, "
                "and for a good model tens of thousands"
            )

    @property
    def work(self) -> Path:
        return self.out / UNFINISHED

    @property
    def held_out(self) -> list[Row]:
        return self.rows[: min(_HELD_OUT, len(self.rows) // 10)]

    @property
    def quick_precision(self) -> str:
        return "int8" if self.device.type == "cpu" else self.precision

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
        if not found:
            raise DepthplugError(f"--text has no sentence of at most {examples.MOST_TOKENS} tokens")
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

    def _translate(self) -> tuple[list[Example], float, tuple[Path, Path]]:
        start, held_out = self.work / "start", self.held_out
        teacher = load_translator(start, Stock(), False, self.device, self.quick_precision)
        vocabulary = self.original.vocabulary
        teacher = teacher.for_pair(vocabulary.source_lang, vocabulary.target_lang)
        sources, targets = [one[0] for one in held_out], [one[-1] for one in held_out]
        paths = self.work / "held-out.source", self.work / "held-out.target"
        if not paths[1].is_file():
            if len(held_out[0]) == 1:
                targets = teacher.translate(sources, beam=1, split_sentences=False, warn=False)
            for path, lines in zip(paths, (sources, targets), strict=True):
                write_text(path, "".join(f"{one}\n" for one in lines))
        rows, seconds = self.rows[len(held_out) :], self.seconds * _TRANSLATING_SHARE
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
        shortlist.write(self.out / SHORTLIST, self.original.vocabulary)

    def _write_model(self, trained: Checkpoint) -> None:
        """Of the checkpoint, only the blocks count."""
        start, vocabulary = read_folder(self.work / "start"), self.original.vocabulary
        blocks = {name: one for name, one in trained.weights.items() if ".blocks." in name}
        kept = {name: one for name, one in start.weights.items() if ".blocks." not in name}
        options = replace(
            start.options,
            exit_blocks=trained.options.exit_blocks,
            exit_block_layers=trained.options.exit_block_layers,
        )
        joined = replace(start, options=options, weights=kept | blocks, traits=trained.traits)
        model = build_model(TranslationModel, joined, vocabulary, torch.device("cpu"), None)
        write_folder(model, vocabulary, self.out, precision=self.precision)
