"""A user's terms, each with its translation or to be left as it is."""

import csv
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import regex

from depthplug.base.errors import DepthplugError
from depthplug.text.characters import one_line
from depthplug.text.copying.marked import Found, Span
from depthplug.text.headers import named_columns
from depthplug.text.lines import read_lines
from depthplug.text.sentences import IN_WORD

_TOKEN = regex.compile(rf"(?V1){IN_WORD}+|\S")
_APOSTROPHE = str.maketrans("\u2019", "'")


class Glossary:
    """A term matches whole words. One in lower case also matches them with capitals."""

    def __init__(self, terms: Mapping[str, str | None]) -> None:
        self._terms: dict[tuple[str, ...], str | None] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for term, translation in terms.items():
            if not (isinstance(term, str) and term.strip() and isinstance(translation, str | None)):
                raise DepthplugError(f"--glossary: {term!r} and {translation!r} are not two texts")
            key = tuple(_TOKEN.findall(one_line(term).translate(_APOSTROPHE)))
            self._terms[key] = " ".join(one_line(translation or "").split()) or None
            self._lengths[key[0].lower()].add(len(key))

    def found(self, text: str) -> Iterator[Found]:
        """The longest term at each place, from the left."""
        tokens, free = list(_TOKEN.finditer(text.translate(_APOSTROPHE))), 0
        for place, first in enumerate(tokens):
            lengths = self._lengths.get(first[0].lower(), ()) if place >= free else ()
            for length in sorted(lengths, reverse=True):
                words = tuple(one[0] for one in tokens[place : place + length])
                if key := next(filter(self._terms.__contains__, (words, _lower(words))), None):
                    start, stop, free = (
                        first.start(),
                        tokens[place + len(key) - 1].end(),
                        place + length,
                    )
                    own = text[start:stop]
                    yield start, stop, Span(_cased(self._terms[key] or own, own, key != words))
                    break

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], langs: tuple[str, str], encoding: str | None = None
    ) -> "Glossary":
        """A term on each line, and any translation in a second column."""
        lines = list(read_lines(Path(path), encoding))
        rows = [(x, cells) for x, cells in _rows(lines, path) if any(cells)]
        places, terms, seen = [0, 1], dict[str, str | None](), dict[str, int]()
        first = next((at for at, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
        if named := rows and named_columns(rows[first][1], langs):
            places, rows = named, [x for x in rows[first:] if x[1] != rows[first][1]]
        for number, cells in rows:
            term, translation = ([*cells, *[""] * max(places)][one] for one in places)
            if not named and any(cells[2:]):
                raise DepthplugError(
                    f"{path}, line {number}: a glossary has two columns, or else a header that "
                    f"names {' and '.join(langs)}"
                )
            if not term:
                raise DepthplugError(f"{path}, line {number}: '{translation}' has no term")
            if terms.setdefault(term, translation) != translation:
                raise DepthplugError(
                    f"{path}, line {number}: '{term}' has another translation on line {seen[term]}"
                )
            seen[term] = number
        if not terms:
            raise DepthplugError(f"--glossary {path} has no term")
        return cls(terms)


def _rows(lines: list[str], path: object) -> Iterator[tuple[int, list[str]]]:
    """Parted by tabs, or in a .csv file by semicolons or commas."""
    delimiter, filled = "\t", list(filter(str.strip, lines))
    if not any(delimiter in one for one in lines):
        counts = {mark: sum(mark in one for one in filled) for mark in ";,=|"}
        if ".csv" in str(path).lower():
            delimiter = max(";,", key=counts.__getitem__)
        elif 2 * counts[mark := max(counts, key=counts.__getitem__)] > len(filled):
            raise DepthplugError(
                f"--glossary {path}: its lines have '{mark}' but no tab: put a tab after each "
                "term, or end the name of a CSV file in .csv"
            )
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield reader.line_num, [" ".join(one.split()) for one in cells]
    except csv.Error as error:
        raise DepthplugError(f"{path}, line {reader.line_num}: a quote is out of place") from error


def _lower(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(one.lower() for one in words)


def _cased(translation: str, found: str, differs: bool) -> str:
    """With the capitals that the text has and its term has not."""
    if differs and found.isupper() and len(found) > 1:
        return translation.upper()
    return (
        translation[0].upper() + translation[1:] if differs and found[0].isupper() else translation
    )
