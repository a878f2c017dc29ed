"""Sentence pairs from tab-separated text, as tools and spreadsheets write it."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from depthplug.base.errors import DepthplugError
from depthplug.corpus.readers.rows import SOURCE, Request, Row
from depthplug.text.headers import HEADERS, labels_of, named_columns
from depthplug.text.languages import base_language, find_language, is_language

Line = tuple[int, list[str]]
"""A line's number and its cells."""

_TEXTS = "text", "sentence", "segment", "source", "src"
_IDENTIFIER = re.compile(r"[\w.:/#-]*\d[\w.:/#-]*")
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
    if (width := len(first)) == 1 and named_columns(re.split("[;,]", first[0]), request.langs):
        raise DepthplugError(
            f"{request.name}, line {number}: its columns are not tab-separated: save it with tabs"
        )
    while width > 2 and columns is None and not first[width - 1].strip():
        width -= 1  # Spreadsheets export empty columns.
    places = named or ([0, 1] if width <= 2 else [width, width])
    if columns is None and filled and not named:
        places = (
            named := _text_column([x for x in filled if x[0] >= number], request, places)
        ) or places
    if columns is not None:
        places = [one - 1 for one in columns]
    if max(places[side] for side in request.sides) >= width:
        raise DepthplugError(
            f"{request.name}, line {number}: found {width} tab-separated column(s), but need two, "
            f"or a header that names {' and '.join(request.langs)}, "
            "or --columns with two that exist"
        )
    if named:  # Above it stands a title, or the pairs of a file that was joined to this one.
        above = (one for one in start[: number - 1] if sum(map(bool, labels_of(one[1]))) == width)
        start = [*above, *start[number:]]
    late = (*HEADERS, request.langs) if len(request.sides) > 1 else ()  # of files that were joined
    headers, own = set(map(frozenset, late)), frozenset(labels_of(first)[:width] if named else ())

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
        elif (labels := frozenset(labels_of(cells)[:width])) == own or (
            labels in headers and _is_machine_made(cells)
        ):
            places = places if columns else named_columns(cells, request.langs) or places
        else:
            yield Row(tuple(_text(cells[places[side]], all_quoted) for side in request.sides))


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _header(
    filled: list[Line], request: Request, columns: tuple[int, int] | None
) -> tuple[int, list[str], list[int] | None]:
    """The header and the places that it gives source and target, or else the first row."""
    for number, cells in filled:
        shown = [cells[one - 1] for one in columns if one <= len(cells)] if columns else cells
        if places := named_columns(shown, request.langs):
            above = (labels_of(one) for before, one in filled if before < number)
            follows = any(sum(map(bool, one)) >= sum(map(bool, labels_of(cells))) for one in above)
            if not follows or (len(request.sides) > 1 and _is_machine_made(cells)):
                return number, cells, places
    whole = [row for row in filled if sum(map(bool, labels_of(row[1]))) > 1]
    number, cells = (whole or filled or [(1, ["", ""])])[0]
    labels = labels_of(cells)
    languages = [one for one in labels if one and is_language(one)]
    if columns or len(set(map(base_language, languages))) < 2:
        return number, cells, None
    request.check_languages(languages, "column")
    found = (find_language(lang, languages) for lang in request.langs)
    return number, cells, [labels.index(one) if one else 0 for one in found]


def _is_machine_made(cells: list[str]) -> bool:
    """As in "source" or "en-US". A word with a capital may be the text of a user interface."""
    return all(re.fullmatch(r'"?[a-z]+([_-]\w+)*"?|', one.strip()) for one in cells)


def _text_column(filled: list[Line], request: Request, places: list[int]) -> list[int] | None:
    """For a source alone: the column that a header calls the text. Identifiers are refused."""
    labels, rows = labels_of(filled[0][1]), [cells for _, cells in filled[1:]]
    own = find_language(request.langs[0], filter(None, labels))
    named = [place for place, one in enumerate(labels) if one in (*_TEXTS, own)]
    column = [one[places[0]].strip() for one in rows if len(one) > places[0]]
    has_ids = len(column) > 1 and all(map(_IDENTIFIER.fullmatch, column))
    if request.sides == (SOURCE,) and len(named) == 1 and (has_ids or len(labels) > 2):
        return named * 2
    if has_ids and any(" " in cell.strip() for one in rows for cell in one):
        raise DepthplugError(
            f"{request.name}: column {places[0] + 1} holds identifiers such as '{column[0]}', "
            "and no text: name the columns of source and target with --columns"
        )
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
