"""The files that a prefix of `depthplug prepare` names."""

from collections.abc import Sequence
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.corpus.readers.reader import file_kind
from depthplug.text.lines import find_file


def locate(prefix: str, langs: Sequence[str]) -> list[Path]:
    """A file for each of one or two languages, or one TSV, TMX or XML file for both."""
    sides = [_find_side(prefix, lang) for lang in langs]
    if len(langs) == 1:
        if (path := sides[0] or find_file(prefix)) is None:
            raise DepthplugError(f"{prefix}: no such file, and no {prefix}.{langs[0]}")
        return [path]
    if Path(prefix).is_file() and (file_kind(Path(prefix)) in ("tsv", "tmx") or not any(sides)):
        return [Path(prefix)]
    if all(sides):
        return list(filter(None, sides))
    if any(sides):
        missing = langs[sides.index(None)]
        raise DepthplugError(f"{prefix}.{missing}: no such file, plain or compressed")
    if single := find_file(*(f"{prefix}.{kind}" for kind in ("tsv", "tmx", "xml"))):
        return [single]
    raise DepthplugError(
        f"{prefix}: found neither {prefix}.{langs[0]} and {prefix}.{langs[1]} "
        "nor a .tsv, .tmx or .xml file of that name"
    )


def _find_side(prefix: str, lang: str) -> Path | None:
    endings = f".{lang}", f".{lang}.xml", f".{lang}.sgm", f"-src.{lang}.sgm", f"-ref.{lang}.sgm"
    return find_file(*(prefix + ending for ending in endings))
