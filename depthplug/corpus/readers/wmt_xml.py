"""The XML of WMT's test sets since 2021, which holds sources and references."""

import io
from collections.abc import Iterator
from xml.etree import ElementTree

from depthplug.corpus.readers.elements import xml_elements
from depthplug.corpus.readers.rows import SOURCE, TARGET, Request, Row
from depthplug.text.characters import one_line
from depthplug.text.languages import UNKNOWN_LANGUAGE, find_language

_ROLES = "src", "ref"


def read_wmt_xml(text: io.TextIOWrapper, request: Request) -> Iterator[Row]:
    """If some documents have a reference, the others are test suites, and no part of the set."""
    documents = list(xml_elements(text, request.name, "doc", "XML"))
    present = [
        {one.get("lang", "") for document in documents for one in document.iterfind(role)}
        for role in _ROLES
    ]
    source, target = (
        min(own) if lang == UNKNOWN_LANGUAGE and len(own) == 1 else lang
        for lang, own in zip(request.langs, present, strict=True)
    )
    request._replace(langs=(source, target)).check_languages(
        present[SOURCE] | present[TARGET], "<src> or <ref>"
    )
    versions = [(one, _versions(one, source), _versions(one, target)) for one in documents]
    for document, sources, targets in [one for one in versions if all(one[1:])] or versions:
        wanted = [one for side in request.sides for one in (sources[:1], targets)[side]]
        for number in (sources or targets)[0] if wanted else ():
            first, *others = (one.get(number) for one in wanted)
            texts = [first or "", *filter(None, others)]
            texts += [""] * (len(request.sides) - len(texts))
            yield Row(tuple(texts), f"segment {number} of document '{document.get('id')}'")


def _versions(document: ElementTree.Element, lang: str) -> list[dict[str, str]]:
    """The segments by id of each of its texts in a language."""
    sides = [one for role in _ROLES for one in document.iterfind(role)]
    label = find_language(lang, [one.get("lang", "") for one in sides])
    return [
        {
            one.get("id", str(place)): one_line("".join(one.itertext()))
            for place, one in enumerate(side.iter("seg"), 1)
        }
        for side in sides
        if side.get("lang", "") == label
    ]
