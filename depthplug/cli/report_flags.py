"""The flags of a command that writes a folder of results."""

import argparse
from pathlib import Path

from depthplug.base.errors import DepthplugError, check_at_least
from depthplug.base.outputs import Report


def add_arguments(parser: argparse.ArgumentParser, report: Report, files: str) -> None:
    parser.add_argument("--out", type=Path, required=True, help=f"the folder for {files}")
    parser.add_argument("--label", help="the title of the results (default: the source's name)")
    parser.set_defaults(report=report)


def add_latency(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--latency-lines",
        type=int,
        default=100,
        metavar="N",
        help="time so many sentences alone, for the milliseconds (default: 100)",
    )


def check_folder(args: argparse.Namespace) -> None:
    check_at_least("latency_lines", vars(args).get("latency_lines", 0), 0)
    if args.out.exists() and not args.out.is_dir():
        raise DepthplugError(f"--out {args.out} is a file, but a folder is needed")
