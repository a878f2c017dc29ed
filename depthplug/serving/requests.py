"""Reading a request's body within limits, and noticing that its client has left."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import ValidationError
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from depthplug.serving.protocol import Question, Refusal

ResultT = TypeVar("ResultT")
BODY_SECONDS = 30
"""A client that sends more slowly would keep its place in the queue for ever."""


def check_size(size: int, most: int) -> None:
    if size > most:
        raise Refusal(413, f"Invalid request: it exceeds this server's limit of {most} bytes")


async def read_fields(request: Request, most: int) -> dict[str, Any]:
    """Those of its JSON or its form, and of its address, where some clients put them."""
    size = len(query := request.scope["query_string"])
    check_size(size + int(request.headers.get("content-length", 0)), most)

    async def receive() -> Message:
        nonlocal size
        message = await request.receive()
        check_size(size := size + len(message.get("body", b"")), most)
        return message

    try:
        own = await asyncio.wait_for(_in_body(Request(request.scope, receive)), BODY_SECONDS)
        return _form(query) | own
    except asyncio.TimeoutError:
        raise Refusal(408, f"Invalid request: it took over {BODY_SECONDS} seconds") from None
    except (ValueError, HTTPException):
        raise Refusal(400, "Invalid request: it is no JSON object or form in UTF-8") from None


async def _in_body(request: Request) -> dict[str, Any]:
    kind = request.headers.get("content-type", "").lower()
    if kind.startswith("multipart/"):
        return dict(await request.form(max_files=0))
    body = await request.body()
    if "json" not in kind:
        return _form(body)
    if not isinstance(fields := from_json(body.decode("utf-8-sig")), dict):
        raise ValueError
    return fields


def _form(encoded: bytes) -> dict[str, Any]:
    """A `q` that comes several times is a list."""
    pairs = parse_qsl(encoded.decode(), keep_blank_values=True, errors="strict")
    texts = [value for name, value in pairs if name == "q"]
    return dict(pairs) | ({"q": texts} if len(texts) > 1 else {})


def as_question(fields: dict[str, Any]) -> Question:
    try:
        return Question.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        name = first["loc"][0]
        problem = f"missing {name} parameter" if name not in fields else f"{name}: {first['msg']}"
        raise Refusal(400, f"Invalid request: {problem}") from None


async def while_connected(request: Request, work: Awaitable[ResultT]) -> ResultT:
    """After the body has been read. The work is cancelled if the client leaves."""
    task, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    leaving.add_done_callback(lambda _: task.cancel())
    try:
        return await task
    except asyncio.CancelledError:
        if leaving.done():
            raise ClientDisconnect from None
        raise
    finally:
        leaving.cancel()
