"""Translate raw text at a chosen depth, one output line for each input line."""

import argparse
import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_file
from depthplug.base.progress import progress
from depthplug.cli import formats, model_flags, search_flags, text_flags
from depthplug.search.flops import Tally
from depthplug.text.lines import STDIN

if TYPE_CHECKING:
    from depthplug.translator.translation import Translation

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
    parser.add_argument(
        "--nbest", type=int, metavar="N", help="print the N best translations, with their scores"
    )
    parser.add_argument(
        "--no-split-sentences",
        dest="split_sentences",
        action="store_const",
        const=False,
        help="give each line to the model whole",
    )
    text_flags.add_reading(parser)
    search_flags.add_policy(parser)
    search_flags.add_draft(parser)
    model_flags.add_model(parser)
    search_flags.add_search(parser)


def _format(
    args: argparse.Namespace, output: TextIO, layers: int
) -> Callable[["Translation"], str]:
    if args.json:
        return formats.as_json
    if not args.show_exits:
        return formats.as_text if args.nbest is None else formats.NbestLines()
    if output.isatty() and not os.environ.get("NO_COLOR"):
        return partial(formats.in_colour, layers=layers)
    return formats.with_exits


def run(args: argparse.Namespace) -> None:
    options = search_flags.decode_options(args)
    if args.show_exits and args.nbest is not None:
        raise DepthplugError("--show-exits cannot be combined with --nbest: --json gives both")
    if args.input == STDIN and sys.stdin.isatty():
        options["batch_size"] = 1
    translator = model_flags.load_model(args, options.get("policy_file"))
    lines = text_flags.model_reader(args, translator.vocabulary, args.input).sources(args.input)
    translations = translator.stream(lines, **options)
    with ExitStack() as stack:
        output = sys.stdout
        if args.output not in (None, STDIN):
            scratch = stack.enter_context(whole_file(args.output))
            output = stack.enter_context(scratch.open("w", encoding="utf-8", newline="\n"))
        quiet = options["batch_size"] == 1 or output.isatty()
        show, tally = _format(args, output, translator.decoder_layers), Tally()
        for translation in progress(translations, "translating", "lines", disable=quiet):
            print(show(translation), file=output, flush=True)
            tally.add(translation.exits, translation.flops, translation.drafts)
    adaptive = translator.plan(**options).policy.exit_policy != "fixed"
    if tally.drafts_checked or (tally.tokens and adaptive):
        logger.info("%s", tally)
