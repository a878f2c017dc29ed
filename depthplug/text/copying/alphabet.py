"""Which characters a model reads, and the spans around those that it does not."""

import unicodedata
from collections.abc import Iterator
from functools import cached_property

import regex

from depthplug.text.characters import plain_source
from depthplug.text.copying.marked import MARK, Found, Kind, Marked, Span
from depthplug.text.copying.patterns import EMOJI
from depthplug.text.dictionary import Dictionary
from depthplug.text.processor import TextProcessor
from depthplug.text.sentences import IN_WORD
from depthplug.text.subwords import is_byte

# These spell the same thing, so a model that lacks the one gets the other.
_TWINS = {
    **dict.fromkeys("\u2018\u2019\u201a\u02bc\u00b4", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015", "-"),
    "\u2026": "...",
}
_MEANINGFUL = "<super>", "<sub>", "<fraction>", "<circle>", "<square>"  # NFKC drops their meaning.
_ALWAYS_COPIED = regex.compile(rf"[{EMOJI}{MARK}]")
_COMMONEST = {r"\p{Han}": "\u4e00", r"\p{Hangul}": "\uc774"}
_PIECE = regex.compile(rf"(?V1){IN_WORD}+(?:(?<=\d)[.,](?=\d){IN_WORD}+)*|[^\s{MARK}]\p{{M}}*")
_IS_WORD = regex.compile(rf"(?V1){IN_WORD}")


class Alphabet:
    """Of one side of a model. It learns of each character when it first meets it."""

    def __init__(
        self, text: TextProcessor, dictionary: Dictionary, *, spells_bytes: bool = False
    ) -> None:
        """A model that `spells_bytes` is yet to be trained, and can then learn any that it has."""
        self._text, self._dictionary, self._spells_bytes = text, dictionary, spells_bytes
        self._read: set[str] = set()
        self._unread: set[str] = set()

    def lacks(self, text: str) -> set[str]:
        """Those of the characters of `text` that the model would lose or misread."""
        if self._read.issuperset(text):
            return set()
        for character in set(text) - self._read - self._unread:
            (self._read if self._reads(character) else self._unread).add(character)
        return self._unread.intersection(text)

    @cached_property
    def spelt(self) -> frozenset[str]:
        """The characters of the dictionary's symbols."""
        return frozenset("".join(self._dictionary.symbols[self._dictionary.unk() + 1 :]))

    def _reads(self, character: str) -> bool:
        if _ALWAYS_COPIED.match(character) and not self._spells_bytes:
            return False
        if not plain_source(character):
            return True
        text, known = self._text, self._dictionary
        symbols = text.encode(character)
        if unicodedata.decomposition(character).startswith(_MEANINGFUL):
            symbols = symbols if character in text.decode(symbols) else []
        if not text.segmenter.has_every_character:  # It may know one only within a word.
            return bool(symbols) and self.spelt.issuperset(text.words(character))
        if (
            any(map(is_byte, symbols)) and not self._spells_bytes
        ):  # It has learned to spell only a script that has many.
            usual = (x for kind, x in _COMMONEST.items() if regex.match(kind, character))
            return any(one in self.spelt for one in usual)
        return bool(text.decode(symbols)) and known.unk() not in map(known.index, symbols)

    def marking(self, line: Marked) -> Marked:
        """With a span for each word or sign that has a character which the model lacks."""
        if not (lacking := self.lacks(line.text) - {MARK}):
            return line
        if line.text.isupper():  # It will be read in its usual case.
            lacking = {one for one in lacking if self.lacks(one.lower())}
        twins = {x: _TWINS[x] for x in lacking & _TWINS.keys() if not self.lacks(_TWINS[x])}
        line = Marked(line.text.translate(str.maketrans(twins)), line.spans)
        return line.marking(_around(line.text, lacking))


def _around(text: str, lacking: set[str]) -> Iterator[Found]:
    """A sign takes its numbers along, as in ¥500 or 20 ± 2, and a word that it stands within."""
    pieces = list(_PIECE.finditer(text))
    taken = [not lacking.isdisjoint(one[0]) for one in pieces]
    for place in [place for place, one in enumerate(taken) if one]:
        own = pieces[place]
        if (category := unicodedata.category(own[0][0]))[0] in "LMN":
            continue
        beside = [x for x in (place - 1, place + 1) if 0 <= x < len(pieces)]
        gaps = {
            x: text[pieces[min(x, place)].end() : pieces[max(x, place)].start()] for x in beside
        }
        glued = [x for x in beside if not gaps[x] and _IS_WORD.match(pieces[x][0])]
        for other in beside:
            is_near = not gaps[other] or (gaps[other].isspace() and category in ("Sm", "Sc"))
            is_number = pieces[other][0][0].isdigit() and category[0] == "S"
            taken[other] |= len(glued) == 2 or (is_near and is_number)
    runs: list[list[int]] = []
    for piece in (one for one, wanted in zip(pieces, taken, strict=True) if wanted):
        if runs and not text[runs[-1][1] : piece.start()].strip():
            runs[-1][1] = piece.end()
        else:
            runs.append(list(piece.span()))
    for start, stop in runs:
        is_word = any(map(str.isalnum, copied := text[start:stop]))
        yield start, stop, Span(copied, Kind.WORD if is_word else Kind.ORNAMENT)
