"""A line as its sentences, and what stands between them and is copied."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import regex

from depthplug.text.characters import nfc, plain_source
from depthplug.text.copying.alphabet import Alphabet
from depthplug.text.copying.glossary import Glossary
from depthplug.text.copying.marked import MARK, Kind, Marked, Span
from depthplug.text.copying.patterns import SIGNS, formal_spans
from depthplug.text.languages import base_language
from depthplug.text.processor import TextProcessor
from depthplug.text.sentences import ORDINALS_WITH_STOP, separator, split_sentences

Part = str | Marked | None
"""Text that is copied, a sentence, or the gap between two sentences."""

_BREAK = regex.compile(r"[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")
_CELL_BREAK = regex.compile(rf"\||{_BREAK.pattern}")
_TABLE_ROW = regex.compile(r"\s*\|.*\|\s*")
_MARKERS = r"(?:(?:[-*+\u2022\u25e6\u2023]|#{1,6}|>+|\[[ xX]\]|\(?\w\)|\(?\d{1,3}\)%s)\s+)*"
_LEAD = regex.compile(r"[\s\ufeff]*" + _MARKERS % r"|(?:\d{1,3}\.)+(?:\d{1,3}(?= \p{Lu}))?")
_LEAD_BEFORE_ORDINAL = regex.compile(r"[\s\ufeff]*" + _MARKERS % "")
_QUOTED = regex.compile(r"(\p{Quotation_Mark}\s*)(.*?)\s*\p{Quotation_Mark}", regex.S)
_INNER_QUOTE = regex.compile(r"(?!(?<=\w)['\u2019]\w)\p{Quotation_Mark}")
_UNDECIDED = regex.compile(r"[\s\ufeff]*\d{1,3}\. (?:\p{Ll}|\S+\s*$|\S+ \d)")
_SILENT = Kind.ORNAMENT, Kind.OPENING, Kind.CLOSING


class Layout(NamedTuple):
    """In markup, the model's own & and < are escaped."""

    parts: list[Part]
    is_markup: bool

    @property
    def sentences(self) -> list[Marked]:
        return [one for one in self.parts if isinstance(one, Marked)]

    def filled(self, translations: Iterable[str]) -> str:
        """The line, with these in the places of its sentences."""
        given = iter(translations)
        texts = [next(given) if isinstance(one, Marked) else one for one in self.parts]
        return "".join(
            separator(texts[place - 1] or "", texts[place + 1] or "") if one is None else one
            for place, one in enumerate(texts)
        )


@dataclass(frozen=True)
class LineReader:
    """Of a model's source side. With `split`, a field is cut into its sentences."""

    text: TextProcessor
    alphabet: Alphabet
    glossary: Glossary | None
    split: bool

    def __call__(self, line: str) -> Layout:
        """A line's own end is dropped, so that a file's lines can be given as they are read."""
        line = nfc(line).removesuffix("\n").removesuffix("\r")
        if not line.isprintable() or line.isspace():
            line = line if "\n" in line or plain_source(line) else ""
        marked, is_markup = Marked(line), False
        if SIGNS.search(line) or self.alphabet.lacks(line):
            marked, is_markup = formal_spans(line, entities=not self.text.tokenized)
        breaks = (_CELL_BREAK if _TABLE_ROW.fullmatch(line) else _BREAK).finditer(marked.text)
        marked = marked.marking(
            (one.start(), one.end(), Span(one[0], Kind.BREAK)) for one in breaks
        )
        if not (ends := [at for at, span in _places(marked) if span.kind is Kind.BREAK]):
            return Layout(list(self._field(marked, is_markup)), is_markup)
        parts: list[Part] = []
        for number, one in enumerate(marked.cut_at([x for at in ends for x in (at, at + 1)])):
            parts += [_copied(one, is_markup)] if number % 2 else self._field(one, is_markup)
        return Layout(parts, is_markup)

    def _field(self, field: Marked, is_markup: bool) -> Iterator[Part]:
        """Its indentation, any marker of a list or a heading, and its last spaces are copied."""
        has_stops = base_language(self.text.lang) in ORDINALS_WITH_STOP
        is_ordinal = has_stops and _UNDECIDED.match(field.text)
        start = (_LEAD_BEFORE_ORDINAL if is_ordinal else _LEAD).match(field.text).end()
        lead, body, tail = field.cut_at([start, max(len(field.text.rstrip()), start)])
        yield lead.text
        if self.glossary is not None:
            body = body.marking(self.glossary.found(body.text))
        if body.has_words:
            body = Marked(plain_source(body.text), body.spans)
        yield from self._sentences(body, is_markup, self.split)
        yield tail.text

    def _sentences(self, body: Marked, is_markup: bool, split: bool) -> Iterator[Part]:
        """Quotes around a whole passage are copied, since some models then copy the passage."""
        if not body.has_words:
            yield _copied(body, is_markup)
        elif (quoted := _QUOTED.fullmatch(body.text)) and not _INNER_QUOTE.search(quoted[2]):
            opening, inner, closing = body.cut_at(quoted.span(2))
            yield from (opening.text, *self._sentences(inner, is_markup, self.split), closing.text)
        elif split and (ends := sentence_ends(body, self.text.lang)):
            for number, one in enumerate(body.cut_at(ends)):
                yield from [None] * bool(number)
                yield from self._sentences(Marked(one.text.strip(), one.spans), is_markup, False)
        elif not (body := self.alphabet.marking(body)).spans:
            yield body
        elif not body.has_words:
            yield _copied(body, is_markup)
        else:
            start, stop = _without_ornaments(body)
            lead, sentence, tail = body.cut_at([start, stop])
            yield from (_copied(lead, is_markup), sentence, _copied(tail, is_markup))


def _places(text: Marked) -> Iterator[tuple[int, Span]]:
    ends = accumulate(len(one) + 1 for one in text.text.split(MARK))
    return ((end - 1, span) for end, span in zip(ends, text.spans, strict=False))


def _copied(text: Marked, is_markup: bool) -> str:
    return str(Marked(text.text.replace("&", "&amp;"), text.spans) if is_markup else text)


def _without_ornaments(sentence: Marked) -> tuple[int, int]:
    """Also without a word that is copied and follows the sentence's end, such as a link."""
    start, stop, text = 0, len(sentence.text), sentence.text
    for place, span in _places(sentence):
        if span.kind is Kind.ORNAMENT and not text[start:place].strip():
            start = place + 1
    for place, span in reversed(list(_places(sentence))):
        follows = span.kind is Kind.WORD and text[:place].rstrip(f" {MARK}").endswith(tuple(".!?"))
        if text[place + 1 : stop].strip() or not (span.kind is Kind.ORNAMENT or follows):
            break
        stop = place
    inner = text[start:stop]
    return stop - len(inner.lstrip()), start + len(inner.rstrip())


def sentence_ends(text: Marked, lang: str) -> list[int]:
    """The rules see a name for a copied word, and nothing of the other spans."""
    if not text.spans:
        return list(accumulate(map(len, split_sentences(text.text, lang))))[:-1]
    spans = dict(_places(text))
    shown = {at: "" if span.kind in _SILENT else "Name" for at, span in spans.items()}
    kept = [at for at, one in enumerate(text.text) for _ in shown.get(at, one)]
    plain, ends, start = "".join(shown.get(at, one) for at, one in enumerate(text.text)), [], 0
    for sentence in split_sentences(plain, lang)[:-1]:
        last, start = kept[start + len(sentence.rstrip()) - 1], start + len(sentence)
        between = (x for x in range(last + 1, kept[start]) if x in spans)
        ends.append(next((x for x in between if spans[x].kind is Kind.OPENING), kept[start]))
    return ends
