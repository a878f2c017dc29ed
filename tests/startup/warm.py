"""Starts the tests' commands from a process that has imported PyTorch and fairseq.

fairseq stays hidden until a command imports it, and depthplug is not imported ahead, so a command
that loads them in the wrong order still fails.
"""

import atexit
import contextlib
import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading

VARIABLE = "DEPTHPLUG_TEST_WARM"
_SOCKET = socket.AF_UNIX, socket.SOCK_SEQPACKET
# These start as usual: they watch their children, or inherit more than three streams.
_LAUNCHERS = {"--node-rank", "torch.distributed.run", "--multiprocessing-fork"}


def hand_over():
    """In a new Python: have the server run its script, module or code, and exit."""
    arguments = sys.orig_argv[1:]
    is_plain = arguments and (arguments[0] in ("-c", "-m") or os.path.isfile(arguments[0]))
    if VARIABLE not in os.environ or not is_plain or _LAUNCHERS.intersection(arguments):
        return
    with socket.socket(*_SOCKET) as server:
        server.connect(os.environ[VARIABLE])
        request = json.dumps([arguments, os.getcwd(), dict(os.environ), sys.path])
        socket.send_fds(server, [request.encode()], [0, 1, 2])
        os._exit(int(server.recv(16) or 1))


class HiddenFairseq:
    """An importer that gives out fairseq, and sets up logging as importing it would."""

    def __init__(self):
        from argparse import Namespace
        from unittest.mock import patch

        with patch("logging.basicConfig") as self.logging_setup:
            import quick_hydra
        quick_hydra.install()
        quick_hydra.utils.convert_namespace_to_omegaconf(Namespace())
        names = [name for name in sys.modules if name.partition(".")[0] == "fairseq"]
        self.modules = {name: sys.modules.pop(name) for name in names}

    def find_spec(self, name, *_):
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, self) if name == "fairseq" else None

    def create_module(self, _):
        return None

    def exec_module(self, _):
        import logging

        sys.modules.update(self.modules)
        for call in self.logging_setup.call_args_list:
            logging.basicConfig(**call.kwargs)


def end_with(client, command):
    client.recv(1)  # It returns when the client has been killed.
    with contextlib.suppress(ProcessLookupError):  # It has ended by itself.
        os.kill(command, signal.SIGKILL)


def serve(address):
    """Returns only in a command's own process, with its arguments."""
    import weakref

    import torch._dynamo  # noqa: F401
    from matplotlib.figure import Figure

    Figure(layout="constrained").subplots().figure.savefig(os.devnull, format="png")  # for fonts
    sys.meta_path.insert(0, HiddenFairseq())
    for finaliser in weakref.finalize._registry:  # PyTorch would unregister its operators at exit.
        finaliser.atexit = False
    gc.freeze()
    listener = socket.socket(*_SOCKET)
    listener.bind(address)
    listener.listen()
    print("ready", flush=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        client, _ = listener.accept()
        if not os.fork():
            break
        client.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, streams, _, _ = socket.recv_fds(client, 2**20, 3)
    if command := os.fork():
        threading.Thread(target=end_with, args=(client, command)).start()
        try:
            client.send(b"%d" % (os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]) % 256))
        finally:
            os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    arguments, folder, variables, sys.path[:] = json.loads(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    return arguments


def run(first, *rest):
    if first == "-c":
        sys.argv, sys.path[:0] = [first, *rest[1:]], [""]
        sys.modules["__main__"] = main = type(sys)("__main__")
        exec(rest[0], vars(main))
    elif first == "-m":
        sys.argv, sys.path[:0] = list(rest), [os.getcwd()]
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[:0] = [first, *rest], [os.path.dirname(os.path.realpath(first))]
        runpy.run_path(os.path.abspath(first), run_name="__main__")


def status_of(arguments):
    try:
        run(*arguments)
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except Exception:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


if __name__ == "__main__":
    status = status_of(serve(sys.argv[1]))
    # Python's own exit, but for freeing every module, which takes longer than many a command.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
