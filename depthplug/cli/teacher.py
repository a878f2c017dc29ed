"""The part of `depthplug train` that has another model translate the training text."""

import argparse
import math
import sys
from collections import deque
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.cli import text_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--teacher",
        type=Path,
        metavar="MODEL",
        help="learn from its translations, so that --train needs only the source language",
    )
    parser.add_argument(
        "--teacher-data", type=Path, metavar="DIR", help="of a stock checkpoint: its dict.*.txt"
    )


class Teacher:
    """All that could be wrong with the model or a text shows when this is made."""

    def __init__(self, args: argparse.Namespace, device: str) -> None:
        from depthplug.corpus.readers.prefixes import locate
        from depthplug.corpus.readers.reader import file_kind
        from depthplug.training.examples import FEWEST_ROWS, sample
        from depthplug.translator.loading import Stock, load_translator

        self._args, self._langs = args, (args.source_lang, args.target_lang)
        reader, (path,) = text_flags.reader(args, self._langs), locate(args.train, self._langs[:1])
        others = [locate(one, self._langs) for one in (args.valid, args.test) if one]
        text_flags.check_columns(args, [path, *(one for some in others for one in some)])
        self._has_columns = any(file_kind(one[0]) == "tsv" for one in others)
        for paths in others:
            deque(reader.pairs(paths, strict=False), maxlen=0)
        self._rows = sample(zip(reader.sources(path)), sys.maxsize)
        if len(self._rows) < FEWEST_ROWS:
            raise DepthplugError(
                f"{path} has {len(self._rows)} different lines with text, "
                "and a good model needs a hundred thousand or more"
            )
        stock = Stock(args.teacher_data, *self._langs)
        if args.teacher_data is not None:
            stock = stock._replace(tokenizer=args.tokenizer, lowercase=args.lowercase)
        try:
            precision = "int8" if device == "cpu" else None
            whole = load_translator(args.teacher, stock, args.tokenized, device, precision)
            self._model = whole.for_pair(*self._langs)
        except DepthplugError as error:
            raise DepthplugError(str(error).replace("--data", "--teacher-data")) from error

    def teach(self, seconds: float, work: Path) -> argparse.Namespace:
        """Returns the command's arguments with its translations for --train. 0 is no limit."""
        from depthplug.training.teaching import write_translations

        prefix = work / "translations"
        write_translations(self._model, self._rows, seconds or math.inf, prefix, self._langs)
        columns = self._args.columns if self._has_columns else None
        return argparse.Namespace(**{**vars(self._args), "train": str(prefix), "columns": columns})
