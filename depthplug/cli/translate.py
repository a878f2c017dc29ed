"""Translate raw text at a chosen depth, one output line for each input line."""

import argparse
import logging
import os
import stat
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from depthplug.base.arrivals import Arrivals
from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_file
from depthplug.base.progress import progress
from depthplug.cli import formats, model_flags, search_flags, text_flags
from depthplug.search.flops import Tally
from depthplug.text.copying.glossary import Glossary
from depthplug.text.lines import COMPRESSED, STDIN, written_as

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
    shown.add_argument(
        "--json", action="store_true", help="print JSON lines, with exits and repairs"
    )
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
    parser.add_argument(
        "--bare",
        action="store_const",
        const=True,
        help="the model's own output for each whole line, with nothing copied or repaired",
    )
    parser.add_argument(
        "--glossary",
        type=Path,
        metavar="FILE",
        help="a term on each line, with a tab and its translation unless it stays as it is",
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
    translator = model_flags.load_model(args, options.get("policy_file"))
    lines = text_flags.model_reader(args, translator.vocabulary, args.input).sources(args.input)
    if args.glossary is not None:
        langs = translator.vocabulary.source_lang, translator.vocabulary.target_lang
        options["glossary"] = Glossary.read(args.glossary, langs, args.encoding)
    is_file = stat.S_ISREG(os.fstat(0).st_mode) if args.input == STDIN else args.input.is_file()
    translations = translator.stream(lines if is_file else Arrivals(lines), **options)
    with ExitStack() as stack:
        output = sys.stdout
        if args.output not in (None, STDIN):
            scratch = stack.enter_context(whole_file(args.output))
            output = stack.enter_context(written_as(args.output, scratch))
        quiet = options["batch_size"] == 1 or output.isatty()
        is_packed = args.output is not None and args.output.suffix.lower() in COMPRESSED
        show, tally = _format(args, output, translator.decoder_layers), Tally()
        for translation in progress(translations, "translating", "lines", disable=quiet):
            print(show(translation), file=output, flush=not is_packed)
            tally.add(translation.exits, translation.flops, translation.drafts)
    adaptive = translator.plan(**options).policy.exit_policy != "fixed"
    if tally.drafts_checked or (tally.tokens and adaptive):
        logger.info("%s", tally)
