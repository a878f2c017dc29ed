"""A translation memory in TMX."""

import io
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from depthplug.corpus.readers.elements import local_tag, xml_elements
from depthplug.corpus.readers.rows import Request, Row
from depthplug.text.characters import one_line
from depthplug.text.languages import find_language

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = {"bpt", "ept", "it", "ph", "ut"}
# The types of TMX, and the codes of HTML, Word and RTF, that stand between two words.
_BREAK_TYPE = re.compile(r"(x-)?(lb|pb|cb|br|tab|break|line-?break)", re.I)
_BREAK_CODE = re.compile(r"</?(\w+:)?(br|cr|tab|p|li|td)\b|\\(tab|line|par|n|t)\b|^\s+$", re.I)
_BREAK = re.compile(r" *(?:\0 *)+")


def read_tmx(text: io.TextIOWrapper, request: Request) -> Iterator[Row]:
    """Each translation unit. A language that it lacks is an empty string."""
    seen: set[str] = set()
    for unit in xml_elements(text, request.name, "tu", "TMX"):
        segments = {
            one.get(_XML_LANG) or one.get("lang") or "": segment
            for one in unit.iterfind("{*}tuv")
            for segment in one.iterfind("{*}seg")
        }
        seen.update(segments)
        labels = _labels(request.langs, list(segments))
        found = (segments.get(labels[side] or "?") for side in request.sides)
        yield Row(tuple("" if one is None else _line(one) for one in found))
    request.check_languages(seen, "segment")


def _labels(langs: tuple[str, str], labels: list[str]) -> list[str | None]:
    """Between two varieties of a language, one label never stands for both."""
    found = [find_language(lang, labels) for lang in langs]
    if found[0] is not None and found[0] == found[1]:
        found[find_language(found[0], langs) == langs[0]] = None
    return found


def _line(segment: ElementTree.Element) -> str:
    return one_line(_BREAK.sub(" ", _text(segment).strip("\0")))


def _text(element: ElementTree.Element) -> str:
    """Without the original document's formatting codes, and with a NUL for each break."""
    parts = [element.text or ""]
    for one in element:
        if local_tag(one) not in _CODES:
            parts.append(_text(one))
        elif _BREAK_TYPE.fullmatch(one.get("type", "")) or _BREAK_CODE.search(one.text or ""):
            parts.append("\0")
        parts.append(one.tail or "")
    return "".join(parts)
