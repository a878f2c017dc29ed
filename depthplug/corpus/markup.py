"""The tagged formats of WMT and IWSLT."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from depthplug.base.errors import DepthplugError
from depthplug.text.lines import one_line, open_bytes, read_lines

_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg\s*>", re.I)
_SEGMENT_START = re.compile(r"<seg\b", re.I)
_TALK_METADATA = re.compile(r"\s*</?(doc|url|talkid|keywords|speaker|reviewer|translator)\b")
_TALK_TAGS = re.compile(r"</?(title|description|transcript)>")


def read_side(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The sentences of one language, from the format that the file's name shows."""
    if re.search(r"\.(sgm|xml)(\.(gz|xz|bz2))?$", path.name, re.I):
        return _segments(path, encoding)
    if path.name.startswith("train.tags."):
        lines = read_lines(path, encoding)
        return (_TALK_TAGS.sub("", one).strip() for one in lines if not _TALK_METADATA.match(one))
    return read_lines(path, encoding)


def _segments(path: Path, encoding: str | None) -> Iterator[str]:
    """These files have bare ampersands, so no XML parser reads them. Entities stay as they are."""
    pending, count = "", 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        pending = f"{pending} {line}"
        end = 0
        for match in _SEGMENT.finditer(pending):
            if _SEGMENT_START.search(match[1]):
                raise DepthplugError(f"{path}, line {number}: the <seg> before is not closed")
            end, count = match.end(), count + 1
            yield match[1].strip()
        opened = _SEGMENT_START.search(pending, end)
        pending = pending[opened.start() :] if opened else ""
    if pending or not count:
        raise DepthplugError(f"{path} {'ends inside a' if pending else 'has no'} <seg>")


def read_wmt_xml(
    path: Path, langs: tuple[str, str], encoding: str | None
) -> Iterator[tuple[str, str]]:
    """The pairs of the XML that WMT uses since 2021, with each document's first reference.

    Documents without a reference, which are test suites, are no part of the test set.
    """
    seen: set[str] = set()
    for document in xml_elements(path, "doc", encoding, "XML"):
        sides: dict[str, dict[str | None, str]] = {}
        for side in *document.iterfind("src"), *document.iterfind("ref"):
            texts = {one.get("id"): one_line("".join(one.itertext())) for one in side.iter("seg")}
            sides.setdefault(side.get("lang", ""), texts)
        seen.update(sides)
        if all(lang in sides for lang in langs):
            sources, targets = (sides[lang] for lang in langs)
            yield from ((text, targets.get(key, "")) for key, text in sources.items())
    for lang in set(langs) - seen:
        present = ", ".join(sorted(seen)) or "none"
        raise DepthplugError(f"{path} has no <src> or <ref> in '{lang}' (languages: {present})")


def xml_elements(
    path: Path, tag: str, encoding: str | None, kind: str
) -> Iterator[ElementTree.Element]:
    """Each element of one tag, which is then forgotten. `kind` names the format in errors."""
    parents: list[ElementTree.Element] = []
    with open_bytes(path) as stream:
        try:
            parser = ElementTree.XMLParser(encoding=encoding)
            for event, element in ElementTree.iterparse(stream, ("start", "end"), parser):
                if event == "start":
                    parents.append(element)
                    continue
                parents.pop()
                if local_tag(element) == tag and parents:
                    yield element
                    parents[-1].remove(element)
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise DepthplugError(
                f"{path} is not valid {kind}: {error}; if its encoding is not the one that it "
                "declares, pass --encoding"
            ) from error


def local_tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
