"""The tagged formats of WMT and IWSLT that hold one language. No XML parser reads them."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from depthplug.base.errors import DepthplugError
from depthplug.corpus.readers.rows import Row
from depthplug.text.characters import one_line

_ELEMENT = re.compile(
    r"<(?P<outer>doc|refset)\b(?P<about>[^>]*)>|<seg\b(?P<own>[^>]*?)(?:/>|>(?P<text>.*?)</seg\s*>)",
    re.I,
)
_SEGMENT_START = re.compile(r"<seg\b", re.I)
_ATTRIBUTE = re.compile(r"""(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);")
_TALK_ID = re.compile(r"\s*<talkid>\s*(.*?)\s*</talkid>")
_TALK_METADATA = re.compile(r"\s*</?(doc|url|talkid|keywords|speaker|reviewer|translator)\b")
_TALK_TAGS = re.compile(r"</?(title|description|transcript)>")


class Segment(NamedTuple):
    """A `text` as it stands in the file. Its `author` is the system or the reference."""

    text: str
    document: str
    number: str = ""
    author: str = ""


def segments(lines: Iterable[str], name: str) -> Iterator[Segment]:
    """Each <seg> of a test set."""
    pending, count = "", 0
    outer: dict[str, dict[str, str]] = {"doc": {}, "refset": {}}
    for number, line in enumerate(lines, 1):
        pending, end = f"{pending} {line}", 0
        for match in _ELEMENT.finditer(pending):
            text = match["text"] or ""
            if _SEGMENT_START.search(text):
                raise DepthplugError(f"{name}, line {number}: the <seg> before is not closed")
            if _SEGMENT_START.search(pending, end, match.start()):
                break
            end = match.end()
            if match["outer"]:
                outer[match["outer"].lower()] = _attributes(match["about"])
                continue
            count, document = count + 1, outer["doc"]
            author = document.get("sysid") or outer["refset"].get("refid", "")
            own = _attributes(match["own"]).get("id", "")
            yield Segment(text.strip(), document.get("docid", ""), own, author)
        opened = _SEGMENT_START.search(pending, end)
        pending = pending[opened.start() :] if opened else ""
    if pending or not count:
        raise DepthplugError(f"{name} {'ends inside a' if pending else 'has no'} <seg>")


def segment_rows(lines: Iterable[str], name: str) -> Iterator[Row]:
    """A segment that several authors have is one row."""
    rows: dict[str, list[str]] = {}
    seen: Counter[tuple[str, ...]] = Counter()
    for one in segments(lines, name):
        seen[one[1:]] += 1
        key = f"segment {one.number or 'without id'} of document '{one.document}'"
        if (count := seen[one[1:]]) > 1:
            key += f" (no. {count})"
        rows.setdefault(key, []).append(_unescaped(one.text))
    return (Row(tuple(texts), key) for key, texts in rows.items())


def talk_lines(lines: Iterable[str]) -> Iterator[Segment]:
    """Of IWSLT's training talks. Titles and descriptions count as text."""
    talk = ""
    for line in lines:
        if named := _TALK_ID.match(line):
            talk = named[1]
        if not _TALK_METADATA.match(line):
            yield Segment(_TALK_TAGS.sub("", line).strip(), talk)


def talk_rows(lines: Iterable[str]) -> Iterator[Row]:
    """A talk's length is in its keys, so that one which lacks a line pairs with nothing."""
    for talk, group in groupby(talk_lines(lines), itemgetter(1)):
        texts = [_unescaped(one.text) for one in group]
        for number, text in enumerate(texts, 1):
            yield Row((text,), f"line {number} of {len(texts)} in talk {talk}" if talk else None)


def _attributes(text: str) -> dict[str, str]:
    return {name.lower(): "".join(value) for name, *value in _ATTRIBUTE.findall(text)}


def _unescaped(text: str) -> str:
    """These files have bare ampersands too."""
    return one_line(_ENTITY.sub(lambda found: html.unescape(found[0]), text))
