"""From a file's bytes to its lines. It streams, so memory does not grow with a file's length."""

import codecs
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, TextIO, TypeVar, cast

import webencodings
from xopen import xopen

from depthplug.base.errors import DepthplugError
from depthplug.text.characters import one_line

ItemT = TypeVar("ItemT", bound=Sequence[str])
Numbered = tuple[int, str]
"""A line after its number, from 1."""

MAX_LINE_BYTES = 2**20
_START_BYTES = 4096
STDIN = Path("-")
COMPRESSED = ".gz", ".xz", ".bz2", ".zst"

# Bytes that do not decode become a surrogate, so that the error can name their line.
codecs.register_error("depthplug", lambda error: ("\udcff", cast(UnicodeDecodeError, error).end))


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def find_file(*names: str) -> Path | None:
    """The first of these files that exists, plain or compressed."""
    paths = (Path(name + end) for name in names for end in ("", *COMPRESSED))
    return next(filter(Path.is_file, paths), None)


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """A file or `STDIN`, unpacked if it is compressed."""
    try:
        with (
            nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as named,
            open(named.fileno(), "rb", closefd=False) as nameless,  # xopen would trust a name.
            xopen(nameless, "rb", threads=0) as stream,
        ):
            yield cast(io.BufferedReader, stream)
    except DepthplugError:
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        reason = getattr(error, "strerror", None) or f"it is cut off or damaged ({error})"
        raise DepthplugError(f"cannot read {display_name(path)}: {reason}") from error


def written_as(name: Path, path: Path) -> TextIO:
    """`path`, to write text to. It is compressed if the `name` that it will get says so."""
    kind: Any = name.suffix.lower()[1:] if name.suffix.lower() in COMPRESSED else None
    if kind is None:
        return path.open("w", encoding="utf-8", newline="\n")
    return xopen(path, "wt", threads=0, format=kind, encoding="utf-8", newline="\n")


def peek_text(stream: io.BufferedReader, encoding: str | None) -> tuple[str, str]:
    """The text that starts a stream, and its encoding: by its byte order mark, else as given."""
    try:
        name = encoding or "utf-8"
        # As in a browser, a label such as Shift_JIS stands for the superset that Windows writes.
        given = webencodings.lookup(name) or webencodings.Encoding(name, codecs.lookup(name))
        "".encode(given.codec_info.name)
        start, found = webencodings.decode(stream.peek(_START_BYTES), given, "replace")
    except (LookupError, UnicodeError):
        raise DepthplugError(
            f"--encoding {encoding}: unknown; examples are utf-8, cp1252 and utf-16-le"
        ) from None
    return start, found.codec_info.name


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """As `decode_lines`, from a file or `STDIN`."""
    with open_bytes(path) as stream:
        yield from decode_lines(stream, display_name(path), encoding)


def decode_stream(stream: io.BufferedReader, encoding: str | None) -> io.TextIOWrapper:
    """What it gives must pass `check_decoded`."""
    return io.TextIOWrapper(stream, peek_text(stream, encoding)[1], "depthplug", newline="\n")


def check_decoded(line: str, name: str, number: int, codec: str) -> None:
    # UTF-16 without its mark is valid UTF-8, with a NUL in the first line or just after it.
    if "\udcff" in line or "\0" in {1: line, 2: line[:1]}.get(number, ""):
        example = "utf-16-le" if "\0" in line else "cp1252"
        raise DepthplugError(
            f"{name}, line {number}: not valid {codec} text: name the file's encoding with "
            f"--encoding, such as --encoding {example}"
        )


def decode_lines(stream: io.BufferedReader, name: str, encoding: str | None) -> Iterator[str]:
    """Each line as `one_line` leaves it, as soon as it has arrived."""
    text = decode_stream(stream, encoding)
    for number, line in enumerate(_split(text), 1):
        check_decoded(line, name, number, text.encoding)
        if len(line) * 4 > MAX_LINE_BYTES and len(line.encode()) > MAX_LINE_BYTES:
            raise DepthplugError(f"{name}, line {number}: longer than the limit of 1 MB a line")
        yield one_line(line.lstrip("\ufeff"))


def _split(text: io.TextIOWrapper) -> Iterator[str]:
    """At LF or CRLF. A file without any LF is read by CR."""
    most = MAX_LINE_BYTES + 2
    line = text.readline(most)
    if not line.endswith("\n"):
        line = line.removeprefix("\ufeff")
        while "\r" in line:
            *whole, line = line.split("\r")
            yield from whole
            del whole
            line += text.read(most)
    while line:
        yield line.removesuffix("\n").removesuffix("\r")
        line = text.readline(most)


def side_by_side(
    paths: Sequence[Path], readers: Sequence[Iterator[ItemT]]
) -> Iterator[tuple[ItemT, ...]]:
    """What the readers of parallel files give.

    Unequal files are refused with their counts, unless all that is left over is blank.
    """
    count = 0
    while None not in (row := tuple(next(reader, None) for reader in readers)):
        count += 1
        yield cast(tuple[ItemT, ...], row)
    counts, has_text = [count] * len(paths), False
    for place, (first, reader) in enumerate(zip(row, readers, strict=True)):
        for item in () if first is None else chain([first], reader):
            counts[place] += 1
            has_text = has_text or bool("".join(item).strip())
    for path, lines in zip(paths, counts, strict=True):
        if has_text and lines != counts[0]:
            raise DepthplugError(
                f"{display_name(paths[0])} has {counts[0]} lines, but {display_name(path)} has "
                f"{lines}: parallel files must have the same number"
            )


def read_aligned(paths: Sequence[Path]) -> Iterator[tuple[str, ...]]:
    """The lines of plain files, such as those that depthplug wrote."""
    return side_by_side(paths, list(map(read_lines, paths)))


def read_columns(paths: Sequence[Path]) -> list[list[str]]:
    """All of `read_aligned`, a list for each file."""
    if not (columns := list(map(list, zip(*read_aligned(paths), strict=True)))):
        raise DepthplugError(f"{display_name(paths[0])} is empty")
    return columns
