"""Sentence pairs from tab-separated text, as tools and spreadsheets write it."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from depthplug.base.errors import DepthplugError
from depthplug.corpus.rows import Request, Row
from depthplug.text.languages import base_language, find_language, is_language

Line = tuple[int, list[str]]
"""A line's number and its cells."""

_HEADERS = (("source", "target"), ("src", "tgt"), ("src", "trg"), ("source", "translation"))
_LOOKAHEAD = 20  # rows in which a header is sought, and lines that one cell may span
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_UNCLOSED = re.compile(r'"(?:[^"]|"")*')


def read_tsv(
    lines: Iterable[str], request: Request, *, columns: tuple[int, int] | None, strict: bool
) -> Iterator[Row | None]:
    """Each row. One with a wrong number of columns is None, or if `strict` an error.

    Args:
        columns: of source and target, from 1. By default a header names them, or there are two.
    """
    rows = enumerate((line.split("\t") for line in lines), 1)
    start = list(islice(rows, _LOOKAHEAD))
    filled = [row for row in start if _has_text(row[1])]
    number, first, named = _header(filled, request, columns)
    width = len(first)
    while width > 2 and columns is None and not first[width - 1].strip():
        width -= 1  # Spreadsheets export empty columns.
    places = named or ([0, 1] if width <= 2 else [width, width])
    if columns is not None:
        places = [one - 1 for one in columns]
    if max(places[side] for side in request.sides) >= width:
        raise DepthplugError(
            f"{request.name}, line {number}: found {width} tab-separated column(s), but need two, "
            f"or a header that names {' and '.join(request.langs)}, "
            "or --columns with two that exist"
        )
    if named:  # Above it stands a title, or the pairs of a file that was joined to this one.
        above = (one for one in start[: number - 1] if sum(map(bool, _labels(one[1]))) == width)
        start = [*above, *start[number:]]
    headers = {frozenset(one) for one in (*_HEADERS, request.langs, _labels(first) * bool(named))}

    sample = [cell for _, cells in filled for cell in cells if cell]
    all_quoted = len(filled) > 1 and all(cell[0] == '"' or cell[-1] == '"' for cell in sample)
    for number, cells in _join_broken_cells(chain(start, rows), len(first)):
        if not _has_text(cells):
            yield Row(("",) * len(request.sides))
        elif len(cells) < width or _has_text(cells[width:]):
            if strict:
                raise DepthplugError(
                    f"{request.name}, line {number}: found {len(cells)} column(s), not {width}"
                )
            yield None
        elif frozenset(_labels(cells)[:width]) in headers:
            places = places if columns else _named(cells, request.langs) or places
        else:
            yield Row(tuple(_text(cells[places[side]], all_quoted) for side in request.sides))


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _labels(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').lower() for cell in cells]


def _header(
    filled: list[Line], request: Request, columns: tuple[int, int] | None
) -> tuple[int, list[str], list[int] | None]:
    """The header and the places that it gives source and target, or else the first row."""
    for number, cells in filled:
        shown = [cells[one - 1] for one in columns if one <= len(cells)] if columns else cells
        if places := _named(shown, request.langs):
            return number, cells, places
    whole = [row for row in filled if sum(map(bool, _labels(row[1]))) > 1]
    number, cells = (whole or filled or [(1, ["", ""])])[0]
    labels = _labels(cells)
    languages = [one for one in labels if one and is_language(one)]
    if columns or len(set(map(base_language, languages))) < 2:
        return number, cells, None
    request.check_languages(languages, "column")
    found = (find_language(lang, languages) for lang in request.langs)
    return number, cells, [labels.index(one) if one else 0 for one in found]


def _named(cells: list[str], langs: tuple[str, str]) -> list[int] | None:
    """The places of source and target, if `cells` is a header."""
    labels = _labels(cells)
    for pair in [find_language(lang, filter(None, labels)) for lang in langs], *_HEADERS:
        if pair[0] != pair[1] and all(one in labels for one in pair):
            return [labels.index(str(one)) for one in pair]
    return None


def _join_broken_cells(rows: Iterator[Line], width: int) -> Iterator[Line]:
    """Join the lines of a quoted cell. Two whole rows would have too many cells, so never join."""
    ahead: list[Line] = []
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
