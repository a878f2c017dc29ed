"""Serve a model over HTTP, with LibreTranslate's protocol."""

import argparse
import logging
import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError, check_at_least, check_between, flag
from depthplug.cli import model_flags, search_flags
from depthplug.text.lines import read_lines

if TYPE_CHECKING:
    from fastapi import FastAPI

logger = logging.getLogger(__name__)

_CHOSEN = "encoder_depth", "decoder_depth", "decode_thoughts", "beam", "exit_policy", "policy_file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="to listen on (default: %(default)s)")
    add("--port", type=int, default=5000, help="0 takes a free one (default: %(default)s)")
    add(
        "--max-p95-latency",
        type=float,
        metavar="MS",
        help="give each request the best setting at which 95%% take at most so many milliseconds",
    )
    add("--frontier", type=Path, help="the grid.json with those settings (default: the model's)")
    add("--api-key-file", type=Path, metavar="FILE", help="has the key that requests must give")
    for name, default, what in (
        ("--max-request-bytes", 100_000, "a larger request gets status 413"),
        ("--max-queue", 256, "beyond so many open requests, one gets status 429"),
    ):
        add(name, type=int, default=default, metavar="N", help=f"{what} (default: {default})")
    search_flags.add_glossary(parser)
    search_flags.add_policy(parser)
    model_flags.add_model(parser)
    search_flags.add_search(parser)


def new_app(args: argparse.Namespace) -> "FastAPI":
    from depthplug.serving import app
    from depthplug.serving.frontier import read_frontier
    from depthplug.serving.service import Service

    check_at_least("max_request_bytes", args.max_request_bytes, 1)
    check_at_least("max_queue", args.max_queue, 1)
    limits = app.Limits(args.max_request_bytes, args.max_queue, _api_key(args.api_key_file))
    grid = args.frontier or args.checkpoint / "grid/grid.json"
    rungs = read_frontier(grid) if args.frontier or grid.is_file() else []
    if args.max_p95_latency is not None:
        check_between("max_p95_latency", args.max_p95_latency, 0.001, 1e9)
        for name in (one for one in _CHOSEN if vars(args)[one] is not None):
            raise DepthplugError(
                f"--max-p95-latency chooses the setting, so leave {flag(name)} out"
            )
        if not rungs:
            raise DepthplugError(
                "--max-p95-latency needs the model's measured settings: run `depthplug grid`, "
                "and name its grid.json as --frontier"
            )
    options = search_flags.decode_options(args)
    translator = model_flags.load_all_pairs(args, options.get("policy_file"))
    service = Service(translator, options)
    if args.max_p95_latency is not None:
        service.follow(rungs, args.max_p95_latency / 1000)
        logger.info("its settings are %s", ", ".join(str(one.setting) for one in rungs))
    return app.new_app(service, limits, [one.setting for one in rungs] or service.dial)


def _api_key(path: Path | None) -> str | None:
    if path is None:
        return None
    if len(keys := [one.strip() for one in read_lines(path) if one.strip()]) != 1:
        raise DepthplugError(f"--api-key-file {path} must have one line, with the key")
    return keys[0]


def run(args: argparse.Namespace) -> None:
    import uvicorn

    check_at_least("port", args.port, 0, most=65535)
    family = socket.AF_INET6 if ":" in args.host else socket.AF_INET
    try:
        listener = socket.create_server((args.host, args.port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise DepthplugError(f"--host {args.host} --port {args.port}: {reason}") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app, host = new_app(args), f"[{args.host}]" if ":" in args.host else args.host
        logger.info("listening on http://%s:%d", host, listener.getsockname()[1])
        # An address may hold the text, so there is no log of requests.
        config = uvicorn.Config(app, log_config=None, access_log=False, ws="none")
        uvicorn.Server(config).run([listener])
