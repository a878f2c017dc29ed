"""Translate raw text at a chosen depth, one output line for each input line."""

import argparse
import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from depthplug.base.outputs import whole_file
from depthplug.cli import formats, shared
from depthplug.search.flops import Tally
from depthplug.text.lines import STDIN, read_lines

if TYPE_CHECKING:
    from depthplug.translator.api import Translation

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", type=Path, default=STDIN, help="default: standard input")
    parser.add_argument(
        "--output", type=Path, help="written only when complete (default: standard output)"
    )
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument(
        "--show-exits",
        action="store_true",
        help="print tokens with their exits, in colour in a terminal",
    )
    shown.add_argument("--json", action="store_true", help="print JSON lines, with the exits")
    shared.add_encoding_argument(parser)
    shared.add_policy_arguments(parser)
    shared.add_draft_arguments(parser)
    shared.add_model_arguments(parser)


def _format(
    args: argparse.Namespace, output: TextIO, layers: int
) -> Callable[["Translation"], str]:
    if args.json:
        return formats.as_json
    if not args.show_exits:
        return attrgetter("text")
    if output.isatty() and not os.environ.get("NO_COLOR"):
        return partial(formats.in_colour, layers=layers)
    return formats.with_exits


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    options = shared.decode_options(args)
    if args.input == STDIN and sys.stdin.isatty():
        options["batch_size"] = 1
    translator = shared.load_model(args)
    translations = translator.stream(read_lines(args.input, args.encoding), **options)
    with ExitStack() as stack:
        output = sys.stdout
        if args.output not in (None, Path("-")):
            scratch = stack.enter_context(whole_file(args.output))
            output = stack.enter_context(scratch.open("w", encoding="utf-8", newline="\n"))
        quiet = options["batch_size"] == 1 or output.isatty()
        seconds = 1 if sys.stderr.isatty() else 30
        progress = tqdm(
            translations, unit=" lines", delay=seconds, mininterval=seconds, disable=quiet
        )
        show, tally = _format(args, output, translator.decoder_layers), Tally()
        for translation in progress:
            print(show(translation), file=output, flush=True)
            tally.add(translation.exits, translation.flops, translation.drafts)
    adaptive = translator.plan(**options).policy.exit_policy != "fixed"
    if tally.drafts_checked or (tally.tokens and adaptive):
        logger.info("%s", tally)
