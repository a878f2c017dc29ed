"""Average the weights of checkpoints: some files, or the last or best of a training run."""

import argparse
import logging
from pathlib import Path

from depthplug.base.errors import DepthplugError, check_at_least
from depthplug.cli import model_flags

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", type=Path, nargs="+", metavar="PATH", help="checkpoints, or one --save-dir"
    )
    which = parser.add_argument_group("of a --save-dir (one of)").add_mutually_exclusive_group()
    which.add_argument("--last", type=int, metavar="K", help="the K with the most updates")
    which.add_argument("--best", type=int, metavar="K", help="the K best in validation")
    parser.add_argument("--out", type=Path, required=True, help="the new checkpoint")
    model_flags.add_user_dir(parser)


def run(args: argparse.Namespace) -> None:
    paths, name = args.paths, "last" if args.best is None else "best"
    if (count := vars(args)[name]) is not None:
        check_at_least(name, count, 1)
        if len(paths) > 1 or not paths[0].is_dir():
            raise DepthplugError(f"--{name} needs one folder, not {' '.join(map(str, paths))}")
    elif folder := next(filter(Path.is_dir, paths), None):
        raise DepthplugError(f"{folder} is a folder: add --last K or --best K")
    from depthplug.formats.averaging import average, choose

    if count is not None:
        paths = choose(paths[0], count, best=name == "best")
    average(paths, args.out)
    logger.info("%s is the mean of %s", args.out, ", ".join(one.name for one in paths))
