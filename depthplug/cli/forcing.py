"""What `probe` and `score` share: a model of any kind, and text for teacher forcing."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import depthplug
from depthplug.base.errors import DepthplugError, flag
from depthplug.cli import shared
from depthplug.text.lines import read_aligned, read_lines
from depthplug.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from depthplug.analysis.teacher_forcing import Forced
    from depthplug.models.base import DepthModel


def add_arguments(parser: argparse.ArgumentParser, default: Path | None = None) -> None:
    parser.add_argument(
        "--source",
        "--input",
        type=Path,
        default=default,
        help="raw text" + " (default: standard input)" * (default is not None),
    )
    parser.add_argument("--reference", type=Path, help="its translation, for a translation model")
    shared.add_encoding_argument(parser)
    shared.add_checkpoint_arguments(parser)
    shared.add_device_argument(parser)


def load(
    args: argparse.Namespace, source: Path | None
) -> tuple["DepthModel", Vocabulary, "Iterator[Forced] | None"]:
    """With text, a multilingual model is that of its pair."""
    from depthplug.analysis import teacher_forcing
    from depthplug.loading import MONOLINGUAL, load_monolingual
    from depthplug.models.checkpoint import Checkpoint

    if (checkpoint := Checkpoint.read(args.checkpoint)).architecture in MONOLINGUAL:
        for name, value in {"reference": args.reference, **shared.stock_options(args)}.items():
            if value:
                raise DepthplugError(f"{flag(name)}: {args.checkpoint} is no translation model")
        model, vocabulary = load_monolingual(checkpoint, args.device)
        if source is None:
            return model, vocabulary, None
        lines, task = read_lines(source, args.encoding), checkpoint.task
        return model, vocabulary, teacher_forcing.text_batches(model, vocabulary, task, lines)
    if bool(source) != bool(args.reference):
        raise DepthplugError(
            f"{args.checkpoint} is a translation model: pass both --source and --reference"
        )
    translator = depthplug.load(args.checkpoint, **shared.stock_options(args), device=args.device)
    if source is None:
        return translator.model, translator.vocabulary, None
    translator = translator.for_pair()
    pairs = read_aligned([source, args.reference], args.encoding)
    batches = teacher_forcing.translation_batches(translator, pairs)
    return translator.model, translator.vocabulary, batches
