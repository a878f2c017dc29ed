"""Sentence pairs from tab-separated text, as tools and spreadsheets write it."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.text.lines import read_lines

Row = tuple[int, list[str]]
"""A line's number and its cells."""

_HEADERS = (("source", "target"), ("src", "tgt"), ("src", "trg"))
_LOOKAHEAD = 20  # rows in which a header is sought, and lines that one cell may span
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_UNCLOSED = re.compile(r'"(?:[^"]|"")*')


def read_tsv(
    path: Path,
    langs: tuple[str, str],
    *,
    encoding: str | None,
    columns: tuple[int, int] | None,
    strict: bool,
) -> Iterator[tuple[str, str] | None]:
    """Each row's pair. A row with a wrong number of columns is None, or if `strict` an error.

    Args:
        columns: of source and target, from 1. By default a header names them, or there are two.
    """
    rows = enumerate((line.split("\t") for line in read_lines(path, encoding)), 1)
    start = list(islice(rows, _LOOKAHEAD))
    filled = [row for row in start if _has_text(row[1])]
    number, first = next(
        (row for row in filled if _named(row[1], langs)), (filled or [(1, ["", ""])])[0]
    )
    width = len(first)
    while width > 2 and columns is None and not first[width - 1].strip():
        width -= 1  # Spreadsheets export empty columns.
    if places := _named(first, langs):
        start = start[number:]  # The header, and any title above it.
    if columns is not None:
        places = columns[0] - 1, columns[1] - 1
    if places is None and width == 2:
        places = 0, 1
    if places is None or max(places) >= width:
        raise DepthplugError(
            f"{path}, line {number}: found {width} tab-separated column(s), but need two, or a "
            f"header that names {' and '.join(langs)}, or --columns with two that exist"
        )

    sample = [cell for _, cells in filled for cell in cells if cell]
    all_quoted = len(filled) > 1 and all(cell[0] == '"' or cell[-1] == '"' for cell in sample)
    for number, cells in _join_broken_cells(chain(start, rows), len(first)):
        if not _has_text(cells):
            yield "", ""
        elif len(cells) >= width and not _has_text(cells[width:]):
            yield _text(cells[places[0]], all_quoted), _text(cells[places[1]], all_quoted)
        elif strict:
            raise DepthplugError(
                f"{path}, line {number}: found {len(cells)} column(s), not {width}"
            )
        else:
            yield None


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _named(cells: list[str], langs: tuple[str, str]) -> tuple[int, int] | None:
    """The places of source and target, if `cells` is a header."""
    names = [cell.strip().strip('"').lower() for cell in cells]
    for source, target in (langs[0].lower(), langs[1].lower()), *_HEADERS:
        if source in names and target in names:
            return names.index(source), names.index(target)
    return None


def _join_broken_cells(rows: Iterator[Row], width: int) -> Iterator[Row]:
    """Join the lines of a quoted cell. Two whole rows would have too many cells, so never join."""
    ahead: list[Row] = []
    while ahead or (ahead := list(islice(rows, 1))):
        number, cells = ahead.pop(0)
        if _UNCLOSED.fullmatch(cells[-1]):
            ahead += islice(rows, _LOOKAHEAD - len(ahead))
            text = cells[-1]
            for count, (_, (more, *rest)) in enumerate(ahead, 1):
                text += f" {more}"
                if _QUOTED.fullmatch(text) and len(cells) + len(rest) == width:
                    cells, ahead = [*cells[:-1], _text(text, True), *rest], ahead[count:]
                    break
                if rest:
                    break
        yield number, cells


def _text(cell: str, all_quoted: bool) -> str:
    """Without the outer quotes, if other cells or doubled quotes show that a tool added them."""
    if (quoted := _QUOTED.fullmatch(cell)) and (all_quoted or '""' in quoted[1]):
        cell = quoted[1].replace('""', '"')
    return "" if cell.strip() == "__NULL__" else cell
