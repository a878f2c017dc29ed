"""The one reader of text files. It streams, so memory does not grow with a file's length."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, cast

from depthplug.base.errors import DepthplugError

MAX_LINE_BYTES = 2**20
STDIN = Path("-")

_CHUNK_BYTES = 2**16
_COMPRESSIONS: dict[tuple[bytes, ...], Any] = {
    (b"\x1f\x8b",): gzip.open,
    (b"\xfd7zXZ\x00",): lzma.open,
    tuple(b"BZh%d%b" % (n, m) for n in range(1, 10) for m in (b"1AY&SY", b"\x17rE8P")): bz2.open,
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark is its start
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# What some tool or other takes for the end of a line.
_BREAKS = dict.fromkeys(map(ord, "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"), " ")


def one_line(text: str) -> str:
    """`text` in NFC, with a space for everything that could split it."""
    return unicodedata.normalize("NFC", text.lstrip("\ufeff").translate(_BREAKS))


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def find_file(*names: str) -> Path | None:
    """The first of these files that exists, plain or compressed."""
    paths = (Path(name + end) for name in names for end in ("", ".gz", ".xz", ".bz2"))
    return next(filter(Path.is_file, paths), None)


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedIOBase]:
    """A file or `STDIN`, unpacked if its first bytes say that it is compressed."""
    try:
        with ExitStack() as stack:
            raw = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            stream = cast(io.BufferedReader, raw)
            start = stream.peek(16)
            for magic, opener in _COMPRESSIONS.items():
                if start.startswith(magic):
                    stream = stack.enter_context(opener(stream))
            yield stream
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or f"it is cut off or damaged ({error})"
        raise DepthplugError(f"cannot read {display_name(path)}: {reason}") from error


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Each line as `one_line` leaves it, as soon as it has arrived.

    Lines end at LF or CRLF. A file without any LF is read by CR. A byte order mark decides the
    encoding, else `encoding` does, else it is UTF-8.
    """
    name, number, pending = display_name(path), 0, ""
    ending: str | None = None

    def check_length(line: str, place: int) -> None:
        if len(line) * 4 > MAX_LINE_BYTES and len(line.encode()) > MAX_LINE_BYTES:
            raise DepthplugError(f"{name}, line {place}: longer than the limit of 1 MB a line")

    with open_bytes(path) as stream:
        try:
            for text in chain(_decode(stream, encoding), [None]):
                pending += text or ""
                if "\n" in (text or "") and ending is None:
                    ending = "\n"
                elif ending is None and (text is None or len(pending.encode()) > MAX_LINE_BYTES):
                    ending = "\r" if "\r" in pending else "\n"
                if ending is None:
                    continue
                *lines, pending = pending.split(ending)
                for line in lines + [pending] * (text is None and pending != ""):
                    number += 1
                    check_length(line, number)
                    yield one_line(line.removesuffix("\r"))
                check_length(pending, number + 1)
        except _Undecodable as error:
            pending += error.text_before
            place = number + 1 + pending.count(ending or ("\n" if "\n" in pending else "\r"))
            raise DepthplugError(f"{name}, line {place}: {error.reason}") from None


class _Undecodable(Exception):
    def __init__(self, reason: str, text_before: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.text_before = text_before


def _decode(stream: io.BufferedIOBase, encoding: str | None) -> Iterator[str]:
    chunk = stream.read1(_CHUNK_BYTES)
    while any(mark != chunk and mark.startswith(chunk) for mark in _BYTE_ORDER_MARKS):
        if not (more := stream.read1(_CHUNK_BYTES)):
            break
        chunk += more
    codec = _choose_codec(chunk, encoding)
    decoder = codecs.getincrementaldecoder(codec)()
    while True:
        state = decoder.getstate()
        try:
            yield decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            decoder.setstate(state)
            good = max(getattr(error, "start", 0) - len(state[0]), 0)
            raise _Undecodable(
                f"not valid {codec}: name the file's encoding with --encoding, "
                "such as --encoding cp1252",
                decoder.decode(chunk[:good]),
            ) from None
        if not chunk:
            return
        chunk = stream.read1(_CHUNK_BYTES)


def _choose_codec(start: bytes, encoding: str | None) -> str:
    if encoding is not None:
        try:
            "a".encode(encoding)
        except LookupError:
            raise DepthplugError(
                f"--encoding {encoding}: unknown; examples are utf-8, cp1252 and utf-16-le"
            ) from None
    for mark, codec in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return codec
    if encoding is None and start.count(0) > 1 + len(start) // 50:
        raise _Undecodable(
            "not UTF-8 text: if it is UTF-16 without a byte order mark, "
            "pass --encoding utf-16-le or --encoding utf-16-be"
        )
    return encoding or "utf-8"


def read_aligned(
    paths: list[Path],
    encoding: str | None = None,
    *,
    read: Callable[[Path, str | None], Iterator[str]] = read_lines,
) -> Iterator[tuple[str, ...]]:
    """The lines of parallel files side by side. Unequal files are refused with their counts."""
    readers = [read(path, encoding) for path in paths]
    count = 0
    while True:
        row = [next(reader, None) for reader in readers]
        if None in row:
            break
        count += 1
        yield cast(tuple[str, ...], tuple(row))
    counts = [
        count + (line is not None) + sum(1 for _ in reader)
        for line, reader in zip(row, readers, strict=True)
    ]
    for path, lines in zip(paths, counts, strict=True):
        if lines != counts[0]:
            raise DepthplugError(
                f"{display_name(paths[0])} has {counts[0]} lines, but {display_name(path)} has "
                f"{lines}: parallel files must have the same number"
            )


def read_columns(paths: list[Path], encoding: str | None = None) -> list[list[str]]:
    """All lines of some parallel test files, a list for each."""
    columns = [list(column) for column in zip(*read_aligned(paths, encoding), strict=True)]
    if not columns:
        raise DepthplugError(f"{display_name(paths[0])} is empty")
    return columns
