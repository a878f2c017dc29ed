"""Sentence pairs from a pair of files, a TSV file or a TMX file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from depthplug.corpus.lines import read_aligned
from depthplug.corpus.tmx import read_tmx
from depthplug.corpus.tsv import read_tsv
from depthplug.errors import DepthplugError

Pair = tuple[str, str]

_COMPRESSED = ("", ".gz", ".xz", ".bz2")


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
        langs = self.source_lang, self.target_lang
        if re.search(r"\.tmx(\.\w+)?$", paths[0].name, re.I):
            return read_tmx(paths[0], langs, self.encoding)
        return read_tsv(
            paths[0], langs, encoding=self.encoding, columns=self.columns, strict=strict
        )


def _find(name: str) -> Path | None:
    return next((path for end in _COMPRESSED if (path := Path(name + end)).is_file()), None)
