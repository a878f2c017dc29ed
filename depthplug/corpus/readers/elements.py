"""Streaming the elements of an XML file."""

import io
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from depthplug.base.errors import DepthplugError
from depthplug.text.lines import check_decoded

_PART = 2**16  # A whole file may be one line.
_CONTROL = re.compile(
    r"[\0-\x08\x0b\x0c\x0e-\x1f]|&#(?:x0*(?:[0-8BCEF]|1[0-9A-F])|0*(?:[0-8]|1[124-9]|2\d|3[01]));",
    re.I,
)


def xml_elements(
    text: io.TextIOWrapper, name: str, tag: str, kind: str
) -> Iterator[ElementTree.Element]:
    """Each element of one tag, which is then forgotten. `kind` names the format in errors."""
    parser: Any = ElementTree.XMLPullParser(("start", "end"))
    parents: list[ElementTree.Element] = []
    number, part = 1, None
    while part != "":
        check_decoded(part := text.readline(_PART), name, number, text.encoding)
        try:
            parser.feed(part) if part else parser.close()
            events = list(parser.read_events())
        except ElementTree.ParseError as error:
            reason = str(error).partition(": line")[0] if part else "it is cut off"
            if control := _CONTROL.search(part):
                reason = f"XML forbids the control character {control[0]!r}, so remove it"
            raise DepthplugError(
                f"{name}, line {error.position[0]}: not valid {kind}: {reason}"
            ) from error
        number += part.endswith("\n")
        for event, element in events:
            if event == "start":
                parents.append(element)
                continue
            parents.pop()
            if local_tag(element) == tag and parents:
                yield element
                parents[-1].remove(element)


def local_tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
