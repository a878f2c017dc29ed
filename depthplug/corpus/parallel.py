"""Sentence pairs from a pair of files, a TSV file or a TMX file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from xml.etree import ElementTree

from depthplug.corpus.lines import one_line, open_bytes, read_aligned, read_lines
from depthplug.errors import DepthplugError

Pair = tuple[str, str]

_COMPRESSED = ("", ".gz", ".xz", ".bz2")
_HEADERS = (("source", "target"), ("src", "tgt"), ("src", "trg"))
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_TMX_MARKUP = {"bpt", "ept", "it", "ph", "ut"}


@dataclass(frozen=True)
class ParallelReader:
    """Reads one language pair.

    Attributes:
        columns: the TSV columns of source and target, from 1, for a file without a header.
    """

    source_lang: str
    target_lang: str
    encoding: str | None = None
    columns: tuple[int, int] | None = None

    def locate(self, prefix: str) -> list[Path]:
        """The two files `PREFIX.LANG`, or the one TSV or TMX file that `prefix` names."""
        if re.search(r"\.(tsv|tmx)(\.(gz|xz|bz2))?$", prefix, re.I) and Path(prefix).is_file():
            return [Path(prefix)]
        sides = [_find(f"{prefix}.{lang}") for lang in (self.source_lang, self.target_lang)]
        if sides[0] and sides[1]:
            return [sides[0], sides[1]]
        if any(sides):
            missing = self.target_lang if sides[0] else self.source_lang
            raise DepthplugError(f"{prefix}.{missing}: no such file, plain or compressed")
        if single := _find(f"{prefix}.tsv") or _find(f"{prefix}.tmx"):
            return [single]
        raise DepthplugError(
            f"{prefix}: found neither {prefix}.{self.source_lang} and {prefix}.{self.target_lang} "
            "nor a .tsv or .tmx file of that name"
        )

    def read(self, paths: list[Path], *, strict: bool) -> Iterator[Pair | None]:
        """The pairs in what `locate` found. A missing translation is an empty string.

        A TSV row with the wrong number of columns is None, or if `strict` an error.
        """
        if len(paths) == 2:
            return ((source, target) for source, target in read_aligned(paths, self.encoding))
        if re.search(r"\.tmx(\.\w+)?$", paths[0].name, re.I):
            return self._read_tmx(paths[0])
        return self._read_tsv(paths[0], strict)

    def _read_tsv(self, path: Path, strict: bool) -> Iterator[Pair | None]:
        rows = enumerate((line.split("\t") for line in read_lines(path, self.encoding)), 1)
        leading = []
        for row in rows:
            leading.append(row)
            if any(cell.strip() for cell in row[1]):
                break
        else:
            return
        number, first = leading[-1]
        while len(first) > 2 and not first[-1].strip() and self.columns is None:
            first = first[:-1]  # Spreadsheets export empty columns.
        places = self._header_columns(first)
        if places is not None:
            leading = []
        if self.columns is not None:
            places = self.columns[0] - 1, self.columns[1] - 1
        if places is None and len(first) == 2:
            places = 0, 1
        if places is None or max(places) >= len(first):
            raise DepthplugError(
                f"{path}, line {number}: found {len(first)} tab-separated column(s), but need two, "
                f"or a header that names {self.source_lang} and {self.target_lang}, "
                "or --columns with the numbers of two that exist"
            )
        for number, cells in chain(leading, rows):
            if not any(cell.strip() for cell in cells):
                yield "", ""
            elif len(cells) >= len(first) and not any(map(str.strip, cells[len(first) :])):
                yield _cell(cells[places[0]]), _cell(cells[places[1]])
            elif strict:
                raise DepthplugError(
                    f"{path}, line {number}: found {len(cells)} column(s), not {len(first)}"
                )
            else:
                yield None

    def _header_columns(self, cells: list[str]) -> tuple[int, int] | None:
        names = [cell.strip().strip('"').lower() for cell in cells]
        for source, target in (self.source_lang.lower(), self.target_lang.lower()), *_HEADERS:
            if source in names and target in names:
                return names.index(source), names.index(target)
        return None

    def _read_tmx(self, path: Path) -> Iterator[Pair]:
        seen: set[str] = set()
        for unit in self._tmx_units(path):
            seen.update(unit)
            source, target = (_match(unit, one) for one in (self.source_lang, self.target_lang))
            yield unit.get(source or "", ""), unit.get(target or "", "")
        for lang in self.source_lang, self.target_lang:
            if _match(dict.fromkeys(seen, ""), lang) is None:
                present = ", ".join(sorted(seen)) or "none"
                raise DepthplugError(f"{path} has no segment in '{lang}' (languages: {present})")

    def _tmx_units(self, path: Path) -> Iterator[dict[str, str]]:
        """Each translation unit, as its text by language."""
        parents: list[ElementTree.Element] = []
        with open_bytes(path) as stream:
            try:
                parser = ElementTree.XMLParser(encoding=self.encoding)
                for event, element in ElementTree.iterparse(stream, ("start", "end"), parser):
                    if event == "start":
                        parents.append(element)
                        continue
                    parents.pop()
                    if _tag(element) == "tu" and parents:
                        yield {
                            _language(variant): one_line(_segment_text(segment))
                            for variant in element.iterfind("{*}tuv")
                            for segment in variant.iterfind("{*}seg")
                        }
                        parents[-1].remove(element)
            except (ElementTree.ParseError, LookupError, ValueError) as error:
                raise DepthplugError(
                    f"{path} is not valid TMX: {error}; if its encoding is not the one that it "
                    "declares, pass --encoding"
                ) from error


def _find(name: str) -> Path | None:
    return next((path for end in _COMPRESSED if (path := Path(name + end)).is_file()), None)


def _cell(text: str) -> str:
    """A TSV cell's text. Doubled quotes inside show that a spreadsheet added the outer ones."""
    if (quoted := _QUOTED.fullmatch(text)) and '""' in quoted[1]:
        return quoted[1].replace('""', '"')
    return "" if text.strip() == "__NULL__" else text


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _language(variant: ElementTree.Element) -> str:
    return (variant.get(_XML_LANG) or variant.get("lang") or "").lower().replace("_", "-")


def _match(unit: dict[str, str], lang: str) -> str | None:
    """The key for `lang`: itself, else a regional form such as en-gb."""
    lang = lang.lower().replace("_", "-")
    return lang if lang in unit else next((one for one in unit if one.startswith(f"{lang}-")), None)


def _segment_text(element: ElementTree.Element) -> str:
    """The text without the original document's formatting codes."""
    inner = (
        ("" if _tag(child) in _TMX_MARKUP else _segment_text(child)) + (child.tail or "")
        for child in element
    )
    return (element.text or "") + "".join(inner)
