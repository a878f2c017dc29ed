"""Parallel text from source text and a teacher: Kim and Rush 2016 (arXiv 1606.07947)."""

import codecs
import logging
from collections.abc import Iterator
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_text
from depthplug.training import examples
from depthplug.training.examples import Row
from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

_MARK = codecs.BOM_UTF8.decode()  # It overrules an --encoding that is meant for the user's files.


def write_translations(
    teacher: Translator, rows: list[Row], seconds: float, prefix: Path, langs: tuple[str, str]
) -> None:
    """Of as many rows as `seconds` allow, to PREFIX.LANG. The folder PREFIX serves a rerun."""

    def translate(part: list[Row]) -> Iterator[Row]:
        sources = [source for (source,) in part]
        found = teacher.stream(sources, beam=examples.BEAM, warn=False)
        pairs = zip(sources, found, strict=True)
        return ((source, one.text) for source, one in pairs if not one.reached_limit)

    pairs, _ = examples.collect(translate, rows, seconds, prefix)
    if not pairs:
        raise DepthplugError("the teacher brought no translation to an end: is it trained?")
    logger.info("the teacher has translated %d of %d different lines", len(pairs), len(rows))
    for side, lang in enumerate(langs):
        lines = (" ".join(one[side].splitlines()) + "\n" for one in pairs)
        write_text(Path(f"{prefix}.{lang}"), _MARK + "".join(lines))
