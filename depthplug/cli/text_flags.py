"""The flags that say how text is stored, and which steps it goes through."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError
from depthplug.cli.parser import number_list
from depthplug.text.pipeline import TOKENIZERS

if TYPE_CHECKING:
    from depthplug.corpus.readers.reader import Reader
    from depthplug.text.vocabulary import Vocabulary


def add_steps(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--tokenizer", choices=TOKENIZERS, help="of the model's text: sacremoses, or Perl Moses"
    )
    parser.add_argument("--lowercase", action="store_true", help="the model's text is lowercased")


def add_tokenized(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--tokenized", action="store_true", help="the text is tokenised already")


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        type=number_list,
        metavar="S,T",
        help="the source and target columns of a TSV file, from 1",
    )
    parser.add_argument("--encoding", help="of input without a byte order mark (default: utf-8)")


def reader(args: argparse.Namespace, langs: tuple[str, str]) -> "Reader":
    from depthplug.corpus.readers.reader import Reader

    if (columns := args.columns) is None:
        return Reader(langs, args.encoding)
    if len(set(columns)) != 2 or len(columns) != 2 or min(columns) < 1:
        listed = ",".join(map(str, columns))
        raise DepthplugError(f"--columns {listed}: must be two different numbers, from 1")
    return Reader(langs, args.encoding, (columns[0], columns[1]))


def check_columns(args: argparse.Namespace, paths: Iterable[Path]) -> None:
    from depthplug.corpus.readers.reader import file_kind

    if args.columns is not None and "tsv" not in map(file_kind, paths):
        raise DepthplugError("--columns has no effect, as no file's name ends in .tsv")


def model_reader(args: argparse.Namespace, vocabulary: "Vocabulary", *paths: Path) -> "Reader":
    """For these files, in the languages of a model."""
    check_columns(args, paths)
    return reader(args, (vocabulary.source_lang, vocabulary.target_lang))
