"""Translate raw text at a chosen depth, one output line for each input line."""

import argparse
import logging
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthplug.base.arrivals import Arrivals
from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_file
from depthplug.base.progress import progress
from depthplug.bulk.ranks import Rank
from depthplug.cli import formats, large_files, model_flags, search_flags, text_flags
from depthplug.search.flops import Tally
from depthplug.text.copying.glossary import Glossary
from depthplug.text.lines import COMPRESSED, STDIN, written_as

if TYPE_CHECKING:
    from depthplug.translator.translation import Translation

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", type=Path, default=STDIN, help="default: standard input")
    parser.add_argument(
        "--output",
        type=Path,
        help="written when complete; a rerun resumes (default: standard output)",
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
    search_flags.add_glossary(parser)
    text_flags.add_reading(parser)
    search_flags.add_policy(parser)
    search_flags.add_draft(parser)
    search_flags.add_sampling(parser)
    model_flags.add_model(parser)
    search_flags.add_search(parser)


class _Work:
    """The model and the options of the flags, and what is printed for each line."""

    def __init__(
        self, args: argparse.Namespace, options: dict[str, Any], is_terminal: bool
    ) -> None:
        self.translator = translator = model_flags.load_model(args, options.get("policy_file"))
        reader = text_flags.model_reader(args, translator.vocabulary, args.input)
        self.lines, self._tally = partial(reader.sources, args.input), Tally()
        if args.glossary is not None:
            langs = translator.vocabulary.source_lang, translator.vocabulary.target_lang
            options["glossary"] = Glossary.read(args.glossary, langs, args.encoding)
        self.call = translator.call(**options)
        self._show: Callable[[Translation], str] | None = formats.as_text
        if args.json or args.nbest is not None:
            self._show = formats.as_json if args.json else None
        elif args.show_exits and is_terminal and not os.environ.get("NO_COLOR"):
            self._show = partial(formats.in_colour, layers=translator.decoder_layers)
        elif args.show_exits:
            self._show = formats.with_exits

    def printed(self, windows: Iterable[list[tuple[int, str]]]) -> Iterator[str]:
        for window in windows:
            for (number, _), one in zip(window, self.call.translate(window), strict=True):
                self.call.warn(number, one)
                self._tally.add(one.exits, one.flops, one.drafts)
                yield (self._show(one) if self._show else formats.as_nbest(number, one)) + "\n"

    def log(self) -> None:
        tally = self._tally
        if tally.drafts_checked or (tally.tokens and self.call.plan.policy.exit_policy != "fixed"):
            logger.info("%s", tally)


def run(args: argparse.Namespace) -> None:
    options, rank = search_flags.decode_options(args), Rank.of_this_process()
    if args.show_exits and args.nbest is not None:
        raise DepthplugError("--show-exits cannot be combined with --nbest: --json gives both")
    if "," in (args.device or "") and rank.size == 1:
        large_files.run_on_devices(args)
        return
    args.device = large_files.own_device(args.device, rank)
    if large_files.are_files(args):
        _file_to_file(args, options, rank)
    else:
        _stream(args, options)


def _file_to_file(args: argparse.Namespace, options: dict[str, Any], rank: Rank) -> None:
    from depthplug.bulk.job import Job, scan
    from depthplug.translator.call import numbered

    def state() -> tuple[int, int]:
        return (status := args.input.stat()).st_size, status.st_mtime_ns

    def translate(lines: list[tuple[int, str]]) -> Iterator[str]:
        if state() != scanned:
            raise DepthplugError(f"{args.input} has changed during its translation")
        return work.printed(work.call.windows(lines))

    with (job := Job(args.output, rank)).joined() as has_work:
        if has_work:
            work, scanned = _Work(args, options, is_terminal=False), state()
            count, digest = scan(numbered(work.lines()))
            identity = {"--input": digest, **large_files.identity(args, work.translator)}
            job.run(lambda: numbered(work.lines()), count, translate, identity)
            work.log()


def _stream(args: argparse.Namespace, options: dict[str, Any]) -> None:
    from depthplug.translator.call import numbered

    with ExitStack() as stack:
        output = sys.stdout
        if args.output not in (None, STDIN):
            scratch = stack.enter_context(whole_file(args.output))
            output = stack.enter_context(written_as(args.output, scratch))
        work = _Work(args, options, output.isatty())
        is_file = stat.S_ISREG(os.fstat(0).st_mode) if args.input == STDIN else args.input.is_file()
        lines = None if is_file else Arrivals(work.lines())
        windows = work.call.windows(
            numbered(lines or work.lines()), lines.pauses if lines else None
        )
        quiet = options["batch_size"] == 1 or output.isatty()
        is_packed = args.output is not None and args.output.suffix.lower() in COMPRESSED
        for text in progress(work.printed(windows), "translating", "lines", disable=quiet):
            print(text, end="", file=output, flush=not is_packed)
    work.log()
