"""Starts the manual's commands from a process that has imported PyTorch, which halves their time.

Neither fairseq nor depthplug is imported ahead, so each command still loads them in its own way.
"""

import json
import os
import runpy
import signal
import socket
import sys

VARIABLE = "DEPTHPLUG_TEST_WARM"
_SOCKET = socket.AF_UNIX, socket.SOCK_SEQPACKET


def hand_over():
    """In a new Python: if it is to run a script or depthplug, have the server do that, and exit."""
    arguments = sys.orig_argv[1:]
    is_script = arguments and os.path.isfile(arguments[0])
    if VARIABLE not in os.environ or not (is_script or arguments[:2] == ["-m", "depthplug"]):
        return
    with socket.socket(*_SOCKET) as server:
        server.connect(os.environ[VARIABLE])
        request = json.dumps([arguments, os.getcwd(), dict(os.environ), sys.path])
        socket.send_fds(server, [request.encode()], [0, 1, 2])
        os._exit(int(server.recv(16) or 1))


def serve(address):
    """Returns only in a command's own process, with its arguments."""
    import matplotlib.figure  # noqa: F401
    import torch._dynamo  # noqa: F401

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
        client.send(b"%d" % (os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]) % 256))
        os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    arguments, folder, variables, sys.path[:] = json.loads(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    return arguments


if __name__ == "__main__":
    first, *rest = serve(sys.argv[1])
    if first == "-m":
        sys.argv, sys.path[:0] = rest, [os.getcwd()]
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[:0] = [first, *rest], [os.path.dirname(os.path.realpath(first))]
        runpy.run_path(os.path.abspath(first), run_name="__main__")
