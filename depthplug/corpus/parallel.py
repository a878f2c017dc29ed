"""Sentence pairs from a pair of files, or from one TSV, TMX or XML file; and single lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.corpus.markup import read_side, read_wmt_xml
from depthplug.corpus.tmx import read_tmx
from depthplug.corpus.tsv import read_tsv
from depthplug.text.lines import find_file, read_aligned

Pair = tuple[str, str]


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

    @property
    def langs(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    def locate(self, prefix: str) -> list[Path]:
        """The two files `PREFIX.LANG`, or the one TSV, TMX or XML file that `prefix` names."""
        if re.search(r"\.(tsv|tmx|xml)(\.(gz|xz|bz2))?$", prefix, re.I) and Path(prefix).is_file():
            return [Path(prefix)]
        sides = [_find_side(prefix, lang) for lang in self.langs]
        if sides[0] and sides[1]:
            return [sides[0], sides[1]]
        if any(sides):
            missing = self.target_lang if sides[0] else self.source_lang
            raise DepthplugError(f"{prefix}.{missing}: no such file, plain or compressed")
        if single := find_file(*(f"{prefix}.{kind}" for kind in ("tsv", "tmx", "xml"))):
            return [single]
        raise DepthplugError(
            f"{prefix}: found neither {prefix}.{self.source_lang} and {prefix}.{self.target_lang} "
            "nor a .tsv, .tmx or .xml file of that name"
        )

    def read(self, paths: list[Path], *, strict: bool) -> Iterator[Pair | None]:
        """The pairs in what `locate` found. A missing translation is an empty string.

        A TSV row with the wrong number of columns is None, or if `strict` an error.
        """
        if len(paths) == 2:
            pairs = read_aligned(paths, self.encoding, read=read_side)
            return ((source, target) for source, target in pairs)
        langs = self.langs
        if re.search(r"\.tmx(\.\w+)?$", paths[0].name, re.I):
            return read_tmx(paths[0], langs, self.encoding)
        if re.search(r"\.xml(\.\w+)?$", paths[0].name, re.I):
            return read_wmt_xml(paths[0], langs, self.encoding)
        return read_tsv(
            paths[0], langs, encoding=self.encoding, columns=self.columns, strict=strict
        )


@dataclass(frozen=True)
class MonolingualReader:
    """As `ParallelReader`, with rows of one line."""

    lang: str
    encoding: str | None = None

    @property
    def langs(self) -> tuple[str]:
        return (self.lang,)

    def locate(self, prefix: str) -> list[Path]:
        """The file `PREFIX.LANG`, or `prefix` itself."""
        if (path := _find_side(prefix, self.lang) or find_file(prefix)) is None:
            raise DepthplugError(f"{prefix}: no such file, and no {prefix}.{self.lang}")
        return [path]

    def read(self, paths: list[Path], *, strict: bool) -> Iterator[tuple[str]]:
        return ((line,) for line in read_side(paths[0], self.encoding))


def _find_side(prefix: str, lang: str) -> Path | None:
    endings = f".{lang}", f".{lang}.xml", f".{lang}.sgm", f"-src.{lang}.sgm", f"-ref.{lang}.sgm"
    return find_file(*(prefix + ending for ending in endings))
