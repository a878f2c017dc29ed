import socket
import threading
from contextlib import ExitStack

import pytest
import uvicorn

from depthplug.cli import serve
from depthplug.cli.main import build_parser
from tests.helpers import arguments


@pytest.fixture
def start(monkeypatch):
    """Serves a model with some flags in this process, and gives its address on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")

    def call(*parts):
        app = serve.new_app(build_parser().parse_args(arguments("serve", *parts, "--device cpu")))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as stack:
        yield call
