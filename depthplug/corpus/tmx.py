"""Sentence pairs from a translation memory in TMX."""

from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree import ElementTree

from depthplug.base.errors import DepthplugError
from depthplug.corpus.markup import local_tag, xml_elements
from depthplug.text.lines import one_line

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_MARKUP = {"bpt", "ept", "it", "ph", "ut"}


def read_tmx(path: Path, langs: tuple[str, str], encoding: str | None) -> Iterator[tuple[str, str]]:
    """Each translation unit's pair. A language that a unit lacks is an empty string."""
    seen: set[str] = set()
    for unit in _units(path, encoding):
        seen.update(unit)
        source, target = (unit[key] if (key := _match(unit, lang)) else "" for lang in langs)
        yield source, target
    for lang in langs:
        if _match(seen, lang) is None:
            present = ", ".join(sorted(seen)) or "none"
            raise DepthplugError(f"{path} has no segment in '{lang}' (languages: {present})")


def _units(path: Path, encoding: str | None) -> Iterator[dict[str, str]]:
    """Each translation unit, as its text by language."""
    for unit in xml_elements(path, "tu", encoding, "TMX"):
        yield {
            _code(one.get(_XML_LANG) or one.get("lang") or ""): one_line(_text(segment))
            for one in unit.iterfind("{*}tuv")
            for segment in one.iterfind("{*}seg")
        }


def _code(lang: str) -> str:
    return lang.lower().replace("_", "-")


def _match(codes: Collection[str], lang: str) -> str | None:
    """`lang` itself, else a regional form such as en-gb."""
    lang = _code(lang)
    regional = (code for code in codes if code.startswith(f"{lang}-"))
    return lang if lang in codes else next(regional, None)


def _text(element: ElementTree.Element) -> str:
    """The text without the original document's formatting codes."""
    inner = (
        ("" if local_tag(one) in _MARKUP else _text(one)) + (one.tail or "") for one in element
    )
    return (element.text or "") + "".join(inner)
