"""Requests to a server on loopback, whose arrivals do not wait for the answers."""

import asyncio
import json
import random
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from systems import peak_bytes

_MALFORMED = b'{"q": "unfinished', b'{"q": 7}', b'{"q": "\xff"}', b'{"q": "a", "beam": 999}'
_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Outcome(NamedTuple):
    """Of the `line` at a place. Its seconds count from when it was due, and so does `ended`."""

    line: int
    kind: str
    status: int | None
    seconds: float
    ended: float
    answer: dict[str, Any]


class Server(NamedTuple):
    port: int
    process: int

    @property
    def megabytes(self) -> int:
        return peak_bytes("VmRSS", self.process) >> 20


@contextmanager
def serving(*arguments: object) -> Iterator[Server]:
    """Of a Python command that says where it listens."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        try:
            for line in process.stderr:
                if found := re.search(r"listening on http://127.0.0.1:(\d+)", line):
                    yield Server(int(found[1]), process.pid)
                    return
                print(line, end="", file=sys.stderr)
            raise SystemExit("the server did not start")
        finally:
            process.send_signal(signal.SIGTERM)
            print(process.communicate()[1], end="", file=sys.stderr)


async def _post(connection: _Connection, body: bytes) -> tuple[int, dict[str, Any]]:
    reader, writer = connection
    head = "POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    answer = await reader.readuntil(b"\r\n\r\n")
    (size,) = re.findall(rb"content-length: (\d+)", answer)
    return int(answer.split()[1]), json.loads(await reader.readexactly(int(size)))


async def arrivals(
    server: Server, lines: Sequence[str], rate: float, seconds: float, hostile: float = 0.0
) -> list[Outcome]:
    """A Poisson stream of `rate` lines a second. A `hostile` share is malformed or leaves early."""
    draw, idle, began = random.Random(1), list[tuple[float, _Connection]](), time.monotonic()
    outcomes, tasks, due = list[Outcome](), set[asyncio.Task[None]](), began

    async def ask(line: int, kind: str, due: float) -> None:
        while idle and idle[-1][0] < due - 2:  # The server closes a connection that is idle.
            idle.pop()[1][1].close()
        own = idle.pop()[1] if idle else await asyncio.open_connection("127.0.0.1", server.port)
        body = json.dumps({"q": lines[line]}).encode()
        post = _post(own, draw.choice(_MALFORMED) if kind == "malformed" else body)
        status, answer = None, dict[str, Any]()
        with suppress(asyncio.TimeoutError, OSError, asyncio.IncompleteReadError):
            status, answer = await asyncio.wait_for(post, draw.random() if kind == "left" else None)
        now = time.monotonic()
        if status is None:
            own[1].close()
        else:
            idle.append((now, own))
        outcomes.append(Outcome(line, kind, status, now - due, now - began, answer))

    order = draw.sample(range(len(lines)), len(lines))
    for number in range(sys.maxsize):
        if (due := due + draw.expovariate(rate)) > began + seconds:
            break
        await asyncio.sleep(due - time.monotonic())
        kind = draw.choice(["malformed", "left"]) if draw.random() < hostile else "plain"
        tasks.add(task := asyncio.create_task(ask(order[number % len(order)], kind, due)))
        task.add_done_callback(tasks.discard)
    await asyncio.gather(*tasks)
    for _, (_, writer) in idle:
        writer.close()
    return outcomes
