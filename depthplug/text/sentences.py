"""Splitting a line into sentences, and joining their translations."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

import regex

from depthplug.text.languages import base_language

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u3001-\u303f\uff01-\uff65"
IN_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
"""A character of a word that spaces set apart. A pattern with it needs (?V1)."""
_ENCLOSING = regex.compile(r"[\p{Quotation_Mark}\p{Ps}\p{Pe}]")
_INNER_END = regex.compile(r"\p{Sentence_Terminal}\s+$|[\u3002\uff01\uff1f]$")
_WORD = regex.compile(rf"[{UNSPACED}]|\p{{L}}[\p{{L}}\p{{M}}]*")
_INNER_WORDS = 3  # the fewest of a sentence that is split out of a quotation
_NO_END = regex.compile(r"[.!?](?=[\p{Latin}\p{Cyrillic}\p{Greek}\d])")  # as in notes.Txt
_DIGIT_AFTER_WORD = regex.compile(r"(?<=\p{L}{5}[.!?] )\d")
_TITLE = regex.compile(r"\b[A-Z][b-df-hj-np-tv-xz]\.\s+$")  # Its lists lack some, such as Ms.
_ORDINAL = regex.compile(r"(?<![\w.,:-])\d{1,3}\.\s+$")
# German writes all nouns with a capital, but no such word follows an ordinal.
_AFTER_NUMBER = regex.compile(
    r"(?<=\d\.) +(?=(?:D(?:er|ie|as|e[nm]|ann|ies\w*|a|anach|abei|amit)|Eine?[nmrs]?"
    r"|Ich|Du|E[rs]|Sie|Wir|Ihr|Man|Aber|Und|Doch|I[nm]|Am|Auf|Mit|Nach|Bei|Was|Wer|Wie|Jetzt)\b)"
)
_LOWER_AFTER_SHORT = regex.compile(r"(?<=\b\p{L}{1,6}\. +)\p{Ll}+\b")  # as in 1 tsp. of salt
_BEFORE_NUMBER = regex.compile(
    r"(?i)(?<=\b(?:approx|appx|ca|incl|excl|max|min|est|avg|tel|ext|fig|vol|chap|sect|para)\. +)\d"
)
_STRETCH = 2000  # The library takes a time that grows with the square of the length.
_STRETCH_END = regex.compile(
    r"(?r)[\u3002\uff01\uff1f](?![\p{Pe}\p{Pf}])|\p{Ll}{4}[.!?] (?=\p{Lu})"
)
ORDINALS_WITH_STOP = frozenset("bs cs da de et fi hr hu is lv nb nn no pl sk sl sr tr".split())  # noqa: SIM905
_NEEDS_NO_SPACE = regex.compile(rf"(?<=(?:^|\S)[{UNSPACED}]\p{{Pf}}?)\n|\n(?=[\u3001\u3002])")


def split_sentences(line: str, lang: str) -> list[str]:
    """By sentencex's rules for the language. Together, the parts are the whole line."""
    lang, ends = base_language(lang), list[int]()
    certain = {one.end() for one in _AFTER_NUMBER.finditer(line)} if lang == "de" else set()
    found = {start + end for start, text in _stretches(line) for end in _ends(text, lang)}
    for before, end in pairwise([0, *sorted(found | certain)]):
        part, start = line[before:end], ends[-1] if ends else 0
        if not _WORD.search(part):  # such as the number of a heading
            continue
        if end in certain or not (
            _NO_END.match(line, end - 1)
            or _TITLE.search(part)
            or _BEFORE_NUMBER.match(line, end)
            or (lang in ORDINALS_WITH_STOP and _ORDINAL.search(part))
            or (line[start].isupper() and _LOWER_AFTER_SHORT.match(line, end))
        ):
            ends.append(end)
    if ends and not _WORD.search(line, ends[-1]):
        ends.pop()
    return [line[start:end] for start, end in pairwise([0, *ends, len(line)])]


def _stretches(line: str) -> Iterator[tuple[int, str]]:
    """Each with its start. They end with a sentence, or else at a space."""
    start = 0
    while len(line) - start > _STRETCH:
        found = _STRETCH_END.search(line, start, start + _STRETCH)
        stop = found.end() if found else line.rfind(" ", start + 1, start + _STRETCH) + 1
        yield start, line[start : (start := stop or start + _STRETCH)]
    yield start, line[start:]


def _ends(line: str, lang: str) -> Iterator[int]:
    """sentencex keeps a quotation or bracket whole, though it may hold a paragraph."""
    start = 0
    for end in _library_ends(line, lang):
        sentence = line[start:end]
        if _ENCLOSING.search(sentence):
            inner = _library_ends(_ENCLOSING.sub("-", sentence), lang)
            for before, cut, after in zip([0, *inner], inner, inner[1:], strict=False):
                first, second = sentence[before:cut], sentence[cut:after]
                if (
                    _INNER_END.search(first)
                    and not regex.match(r"[\p{Pe}\p{Pf}\p{Ll}]", second)
                    and min(len(_WORD.findall(one)) for one in (first, second)) >= _INNER_WORDS
                ):
                    yield start + cut
        yield (start := end)


def _library_ends(text: str, lang: str) -> list[int]:
    import sentencex

    # In some languages it starts no sentence at a digit. At a letter, its abbreviations decide.
    parts = sentencex.segment(lang, text := _DIGIT_AFTER_WORD.sub("X", text))
    return list(accumulate(map(len, parts))) if "".join(parts) == text else [len(text)]


def looks_tokenized(lines: Iterable[str]) -> bool:
    """Whether most of the lines that end in a full stop have a space before it."""
    spaced = [one.endswith(" .") for one in map(str.rstrip, lines) if one.endswith(".")]
    return 2 * sum(spaced) > len(spaced)


def separator(before: str, after: str) -> str:
    """What stands between two sentences."""
    return "" if _NEEDS_NO_SPACE.search(f"{before[-3:]}\n{after[:1]}") else " "


def join_sentences(sentences: Iterable[str]) -> str:
    """With a space between them, but for Chinese and Japanese."""
    text = "\n".join(filter(None, sentences))
    return str(_NEEDS_NO_SPACE.sub("", text)).replace("\n", " ") if "\n" in text else text
