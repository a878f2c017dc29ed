"""Text in which each span that is to be copied has been replaced by one mark."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, pairwise, zip_longest
from typing import NamedTuple

import regex

MARK = "\ue000"
_LETTER = regex.compile(r"\p{L}")


class Kind(Enum):
    WORD = auto()
    """It has a part in the sentence, so the model gets a stand-in for it."""
    ORNAMENT = auto()
    """The model gets nothing for it, as for an emoji."""
    OPENING = auto()
    CLOSING = auto()
    BREAK = auto()
    """It ends a field, as a tab or the tag of a paragraph does."""


class Span(NamedTuple):
    """`text` is what the output gets. An opening and its closing have one `name`."""

    text: str
    kind: Kind = Kind.WORD
    name: str = ""


Found = tuple[int, int, Span]
"""With its start and its end in a text."""


@dataclass(frozen=True, slots=True)
class Marked:
    """The `text` has a `MARK` for each of the `spans`."""

    text: str
    spans: tuple[Span, ...] = ()

    def __iter__(self) -> Iterator[tuple[str, Span | None]]:
        """Each run of text, with the span after it."""
        return zip_longest(self.text.split(MARK), self.spans)

    def __str__(self) -> str:
        """With the spans' own text."""
        return "".join(text + (span.text if span else "") for text, span in self)

    @property
    def has_words(self) -> bool:
        return _LETTER.search(self.text) is not None

    def cut_at(self, places: Sequence[int]) -> list["Marked"]:
        parts, used = [], 0
        for start, stop in pairwise([0, *places, len(self.text)]):
            text = self.text[start:stop]
            parts.append(Marked(text, self.spans[used : (used := used + text.count(MARK))]))
        return parts

    def marking(self, found: Iterable[Found]) -> "Marked":
        """With further spans, which are ascending and lie between the marks."""
        if not (found := list(found)):
            return self
        parts = self.cut_at([place for start, stop, _ in found for place in (start, stop)])
        parts[1::2] = (Marked(MARK, (span,)) for *_, span in found)
        spans = chain.from_iterable(one.spans for one in parts)
        return Marked("".join(one.text for one in parts), tuple(spans))
