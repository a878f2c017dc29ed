"""The one reader of users' text: it tells a file's format, and pairs the sides."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.corpus.readers.markup import segment_rows, talk_rows
from depthplug.corpus.readers.rows import SOURCE, TARGET, Request, Row
from depthplug.corpus.readers.tmx import read_tmx
from depthplug.corpus.readers.tsv import read_tsv
from depthplug.corpus.readers.wmt_xml import read_wmt_xml
from depthplug.text import lines
from depthplug.text.lines import COMPRESSED, display_name

Texts = tuple[str, ...]

_ROOT = re.compile(r"\s*(?:<[?!][^>]*>\s*)*<(tmx|dataset|mteval|srcset|refset|tstset)\b", re.I)
_DECLARED = re.compile(r"""<\?xml[^>]*encoding=["'](?!utf-?(?:16|32))([\w-]+)""", re.I)
_KINDS = {
    "tmx": "tmx",
    "dataset": "wmt",
    ".tmx": "tmx",
    ".tsv": "tsv",
    ".sgm": "sgm",
    ".xml": "sgm",
}


def file_kind(path: Path, start: str = "") -> str:
    """By the root element at its `start`, which serves a pipe too, or else by its name."""
    if root := _ROOT.match(start):
        return _KINDS.get(root[1].lower(), "sgm")
    ending = (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()
    if ending == ".xml" and "<src" in start.replace("<srcset", ""):
        return "wmt"
    return _KINDS.get(ending, "talks" if path.name.startswith("train.tags.") else "lines")


@dataclass(frozen=True)
class Reader:
    """Reads one language pair. A missing translation is an empty string.

    Attributes:
        columns: the TSV columns of source and target, from 1, for a file without a header.
    """

    langs: tuple[str, str]
    encoding: str | None = None
    columns: tuple[int, int] | None = None

    def sources(self, path: Path) -> Iterator[str]:
        """Each as soon as it has arrived."""
        return (row.texts[0] for row in self._side(path, SOURCE))

    def pairs(self, paths: Sequence[Path], *, strict: bool = True) -> Iterator[Texts | None]:
        """Each source and its translations, from one file with both languages, or one a text.

        A TSV row with the wrong number of columns is None, and a segment that a file lacks is
        empty. If `strict`, both are errors.
        """
        if len(paths) == 1:
            return (row and row.texts for row in self._rows(paths[0], (SOURCE, TARGET), strict))
        rows = self.aligned(paths, [SOURCE, *[TARGET] * (len(paths) - 1)], strict=strict)
        return ((source[0], *chain(*targets)) for source, *targets in rows)

    def aligned(
        self, paths: Sequence[Path], sides: Sequence[int], *, strict: bool = True
    ) -> Iterator[tuple[Texts, ...]]:
        """One side of each file, in the first's order. Identifiers, if any, pair the rows."""
        readers, keyed = [], []
        for place, rows in enumerate(map(self._side, paths, sides)):
            first = list(islice(rows, 1))
            readers.append(chain(first, rows))
            keyed += [place] * any(row.key for row in first)
        columns: list[Iterator[Texts]] = [(row.texts for row in one) for one in readers]
        if len(keyed) > 1:
            tables = [(paths[place], list(readers[place])) for place in keyed]
            for place, column in zip(keyed, _by_key(tables, strict), strict=True):
                columns[place] = iter(column)
        return lines.side_by_side(paths, columns)

    def _side(self, path: Path, side: int) -> Iterator[Row]:
        return filter(None, self._rows(path, (side,), True))

    def _rows(self, path: Path, sides: tuple[int, ...], strict: bool) -> Iterator[Row | None]:
        request = Request(name := display_name(path), self.langs, sides)
        with lines.open_bytes(path) as stream:
            start, _ = lines.peek_text(stream, self.encoding)
            kind, declared = file_kind(path, start), _DECLARED.match(start)
            encoding = self.encoding or (declared[1] if declared and kind != "lines" else None)
            if kind in ("tmx", "wmt"):
                read = read_tmx if kind == "tmx" else read_wmt_xml
                yield from read(lines.decode_stream(stream, encoding), request)
                return
            text = lines.decode_lines(stream, name, encoding)
            if kind == "tsv":
                yield from read_tsv(text, request, columns=self.columns, strict=strict)
            elif len(sides) > 1:
                raise DepthplugError(
                    f"{name} is no TSV, TMX or WMT XML file, so it holds one language: "
                    "name the file of its translation too"
                )
            elif kind == "sgm":
                yield from segment_rows(text, name)
            else:
                yield from talk_rows(text) if kind == "talks" else (Row((one,)) for one in text)


def _by_key(tables: list[tuple[Path, list[Row]]], strict: bool) -> list[list[Texts]]:
    """Each file's texts in one order. Files that share no identifier stay as they are."""
    found = [{row.key: row.texts for row in rows} for _, rows in tables]
    repeats = any(len(one) < len(rows) for one, (_, rows) in zip(found, tables, strict=True))
    if repeats or any(one.keys().isdisjoint(found[0]) for one in found):
        return [[row.texts for row in rows] for _, rows in tables]
    owners = {key: path for (path, _), one in zip(tables, found, strict=True) for key in one}
    for (path, _), one in zip(tables, found, strict=True):
        if strict and (key := next((key for key in owners if key not in one), None)):
            raise DepthplugError(f"{display_name(path)} lacks {key}, which {owners[key]} has")
    return [[one.get(key, ("",)) for key in owners] for one in found]
