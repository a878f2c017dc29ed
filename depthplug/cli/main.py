"""Train one Transformer, then decode it at any encoder and decoder depth."""

import argparse
import gc
import io
import logging
import os
import re
import signal
import sys
import warnings
from importlib import import_module

from depthplug import __version__
from depthplug.base.errors import DepthplugError
from depthplug.base.user_dir import import_user_dir
from depthplug.cli.overwrites import check_outputs
from depthplug.cli.parser import Parser

_COMMANDS = (
    *("path", "fetch", "prepare", "corpus", "train"),
    *("translate", "serve", "grid", "tune", "selector", "shortlist", "exits", "compare"),
    *("score", "probe"),
    *("average", "retrofit", "export", "recipe", "table"),
)
_EXTRAS = {
    "fairseq": "[train] extra, or conda's",
    **dict.fromkeys(("uvicorn", "fastapi", "prometheus_client"), "[serve] extra"),
}
_NO_MEMORY = re.compile("can't allocate memory|out of memory")  # as PyTorch says it


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="depthplug", description=__doc__)
    parser.add_argument("--version", action="version", version=f"depthplug {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = import_module(f"depthplug.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    gc.set_threshold(50_000)  # Imports make many objects, and collecting often delays the start.
    args = build_parser().parse_args(argv)
    args.argv = tuple(sys.argv[1:] if argv is None else argv)
    # Before fairseq is imported, which would otherwise set up logging in its own way.
    logging.basicConfig(format=f"depthplug {args.command}: %(message)s", level=logging.WARNING)
    logging.getLogger("depthplug").setLevel(logging.INFO)
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")  # fairseq calls it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="\n")
    try:
        check_outputs(args)
        if vars(args).get("user_dir") is not None:
            import_user_dir(args.user_dir)
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except ModuleNotFoundError as error:
        if (name := (error.name or "").partition(".")[0]) not in _EXTRAS:
            raise
        advice = f"this command needs it, so install depthplug with its {_EXTRAS[name]}"
        return _fail(args, f"{name} is missing: {advice}")
    except (DepthplugError, OSError) as error:
        return _fail(args, str(error), getattr(error, "exit_status", 1))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
            raise
        return _fail(args, "out of memory" + ": lower --batch-size or --beam" * ("beam" in args))
    return 0


def _fail(args: argparse.Namespace, message: str, status: int = 1) -> int:
    print(f"depthplug {args.command}: error: {' '.join(message.splitlines())}", file=sys.stderr)
    return status
