"""What the model reads of a sentence: stand-ins for the copied words, and no other span."""

from collections.abc import Collection, Iterator
from itertools import count
from typing import NamedTuple

import regex

from depthplug.text.copying.marked import Kind, Marked, Span
from depthplug.text.sentences import IN_WORD

STAND_IN = regex.compile(r"(?<![\p{Latin}\d])[Xx](\d+)")
MOST_STAND_INS = 9
_LETTER = regex.compile(rf"(?V1){IN_WORD}")
_CLOSES = regex.compile(r"[.,:;!?)\]]")


class Anchor(NamedTuple):
    """A span at a `place` in the text that is read. `gaps` are the spaces on its two sides."""

    span: Span
    place: int
    gaps: tuple[bool, bool]
    stand_in: str | None = None


class Reading(NamedTuple):
    text: str
    anchors: list[Anchor]

    @classmethod
    def of(cls, sentence: Marked, omitted: Collection[int] = ()) -> "Reading":
        """The words among its spans that are `omitted`, by their number, get no stand-in."""
        if not sentence.spans:
            return cls(sentence.text, [])
        runs = [run for run, _ in sentence]
        names, text, anchors = _free_names(sentence.text), runs[0].lstrip(), []
        for number, (span, after) in enumerate(zip(sentence.spans, runs[1:], strict=True)):
            gaps = runs[number][-1:].isspace(), after[:1].isspace()
            name = next(names, None) if span.kind is Kind.WORD and number not in omitted else None
            if name and _LETTER.match(text[-1:]):
                text += " "
            if not name and span.kind is not Kind.OPENING and _CLOSES.match(after):
                text = text.rstrip()
            anchors.append(Anchor(span, len(text), gaps, name))
            text += name or ""
            parts_words = span.kind in (Kind.WORD, Kind.ORNAMENT) and _LETTER.match(after)
            if _LETTER.match(text[-1:]) and (
                parts_words or _meets_opening(sentence, number, after)
            ):
                text += " "
            text += after.lstrip() if text[-1:] in ("", " ") else after
        return cls(text.rstrip(), anchors)

    def missing_from(self, output: str) -> list[int]:
        """The numbers of the spans whose stand-in is not in the `output` just once."""
        found = [f"X{one}" for one in STAND_IN.findall(output)] if self.anchors else []
        named = ((number, one.stand_in) for number, one in enumerate(self.anchors) if one.stand_in)
        return [number for number, name in named if found.count(name) != 1]


def _meets_opening(sentence: Marked, number: int, after: str) -> bool:
    """As in <b>File</b><b>Save</b>, which are two words."""
    kinds = [one.kind for one in sentence.spans[number : number + 2]]
    return not after and kinds == [Kind.CLOSING, Kind.OPENING]


def _free_names(text: str) -> Iterator[str]:
    """Beyond a few, models mix them up."""
    taken = set(STAND_IN.findall(text))
    free = (f"X{number}" for number in count(1) if str(number) not in taken)
    return (name for name, _ in zip(free, range(MOST_STAND_INS), strict=False))
