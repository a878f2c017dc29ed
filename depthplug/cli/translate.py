"""Translate raw text at a chosen depth, one output line for each input line."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from depthplug.cli import shared
from depthplug.corpus.lines import STDIN, read_lines
from depthplug.outputs import whole_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoder-depth", type=int, metavar="N", help="default: all layers")
    parser.add_argument("--decoder-depth", type=int, metavar="M", help="default: all layers")
    parser.add_argument("--input", type=Path, default=STDIN, help="default: standard input")
    parser.add_argument(
        "--output", type=Path, help="written only when complete (default: standard output)"
    )
    shared.add_encoding_argument(parser)
    shared.add_model_arguments(parser)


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
        for translation in progress:
            print(translation.text, file=output, flush=True)
