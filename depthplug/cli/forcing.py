"""What `probe` and `score` share: a model of any kind, and text for teacher forcing."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError, check_at_least, flag
from depthplug.cli import model_flags, text_flags
from depthplug.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from depthplug.evaluation.teacher_forcing import Forced
    from depthplug.nn.model import Model
    from depthplug.translator.api import Translator


def add_arguments(parser: argparse.ArgumentParser, default: Path | None = None) -> None:
    parser.add_argument(
        "--source",
        "--input",
        type=Path,
        default=default,
        help="raw text" + " (default: standard input)" * (default is not None),
    )
    parser.add_argument("--reference", type=Path, help="its translation, for a translation model")
    parser.add_argument(
        "--tokens-per-sample",
        type=int,
        metavar="N",
        help="for a language model (default: as in training, or 1024 for a published one)",
    )
    text_flags.add_reading(parser)
    text_flags.add_tokenized(parser)
    model_flags.add_checkpoint(parser)
    model_flags.add_device(parser)


def check_monolingual(args: argparse.Namespace) -> None:
    """Refuse the flags that only a translation model has a use for."""
    names = "reference", *model_flags.stock_options(args), "tokenized"
    for name in (one for one in names if one != "revision" and vars(args)[one]):
        raise DepthplugError(f"{flag(name)}: {args.checkpoint} is no translation model")


def load(
    args: argparse.Namespace, source: Path | None
) -> tuple["Model", Vocabulary, "Iterator[Forced] | None"]:
    """With text, a multilingual model is that of its pair."""
    from depthplug.evaluation import teacher_forcing
    from depthplug.formats.opening import read_model
    from depthplug.nn.model import LanguageModel
    from depthplug.translator.loading import MONOLINGUAL, load_monolingual

    checkpoint, size = read_model(args.checkpoint, args.revision), args.tokens_per_sample
    task = {**checkpoint.task, **({} if size is None else {"tokens_per_sample": size})}
    if size is not None:
        LanguageModel.check_kind(checkpoint.architecture, f"--tokens-per-sample: {args.checkpoint}")
        check_at_least("tokens_per_sample", size, 1, most=checkpoint.options.max_target_positions)
    if checkpoint.architecture in MONOLINGUAL:
        check_monolingual(args)
        model, vocabulary = load_monolingual(checkpoint, args.device)
        if source is None:
            return model, vocabulary, None
        lines = text_flags.model_reader(args, vocabulary, source).sources(source)
        return model, vocabulary, teacher_forcing.text_batches(model, vocabulary, task, lines)
    if source is None and args.reference is None:
        translator = model_flags.load_plain(args, args.device)
        return translator.model, translator.vocabulary, None
    translator, pairs = load_pairs(args, source)
    batches = teacher_forcing.translation_batches(translator, filter(None, pairs))
    return translator.model, translator.vocabulary, batches


def load_pairs(
    args: argparse.Namespace, source: Path | None
) -> tuple["Translator", Iterator[Sequence[str] | None]]:
    """For a translation model."""
    from depthplug.corpus.readers.reader import file_kind

    if source is None or (args.reference is None and file_kind(source) == "lines"):
        raise DepthplugError(
            f"{args.checkpoint} is a translation model: pass both --source and --reference"
        )
    translator, paths = model_flags.load_plain(args, args.device).for_pair(), [source]
    paths += filter(None, [args.reference])
    return translator, text_flags.model_reader(args, translator.vocabulary, *paths).pairs(paths)
