"""Signs that a translation has left a part of its source out, and where to cut that source."""

import math
import unicodedata
from collections.abc import Iterator

import regex

from depthplug.text.copying.marked import Found, Span
from depthplug.text.sentences import UNSPACED

# A character of these scripts says about as much as so many letters.
_DENSE = (regex.compile(r"\p{Han}"), 3.2), (regex.compile(r"[\p{Hangul}\p{Kana}\p{Hira}]"), 1.8)
_LITERAL = regex.compile(
    r"(?<![\w.,:@#-])(?:(?P<number>\p{Sc}?\d++(?:[.,'\u00a0\u202f]\d++)*+)(?![:\p{Latin}])"
    r"|[@#]\p{L}\w++|\w*?[^\W_]_\w++"
    r"|[\w-]++(?:\.[\w-]+)*\.(?:com|org|net|gov|edu|txt|pdf|csv|json|xml|ya?ml|html|py|js|zip)\b)"
)
_HAS_LITERAL = regex.compile(r"[\d@#_]|\.\w")
_NUMBER = regex.compile(r"[0-9]+(?:[.,'\u2019\s\u066b\u066c][0-9]+)*")
_CONJUNCTION = (
    "(?:and|but|because|so|then|und|aber|weil|dann|et|mais|donc|pero|porque|y|e|ma|maar|och"
    "|ale|\u0438|\u043d\u043e)"
)
_SENTENCE_END = r"(?<=\p{Ll}\p{Sentence_Terminal}\p{Quotation_Mark}?) (?!\p{Ll})"
# From the best place to cut to the worst, each with what it costs as a share of the length.
_CUTS = tuple(
    (regex.compile(pattern), cost)
    for pattern, cost in (
        (rf"{_SENTENCE_END}|(?<=[\u3002\uff01\uff1f])", 0),
        (r"(?<=[;:]) |(?<= [-\u2013\u2014]) |(?<=\uff1b)", 0.1),
        (r"(?<=,\p{Quotation_Mark}?) |(?<=[\uff0c\u3001])", 0.25),
        (rf"(?<!\b{_CONJUNCTION}) (?={_CONJUNCTION} )", 0.35),
        (" ", 0.6),
        (rf"(?<=[{UNSPACED}])(?!\p{{M}})", 0.7),
        (r"(?<=.)(?!\p{M})", 2),
    )
)
_WORDS = regex.compile(r"\w+")
_HALF, _SHORT = 0.5, 0.7  # shares of the source's length
_MIDDLING, _LONG = 60, 160  # letters' worth
_FEWEST = 12  # letters' worth in a piece
_RUN_ON = regex.compile(r"[^\p{Terminal_Punctuation}]{150,}")
_LONGEST_RUN = 320  # letters' worth without punctuation


def weight(text: str) -> float:
    """Its length, in letters' worth."""
    more = 0 if text.isascii() else sum((x - 1) * len(one.findall(text)) for one, x in _DENSE)
    return len(text) + more


def is_far_too_short(output: str, source: str, *, has_lost: bool = False) -> bool:
    """Pieces are translated worse than a whole sentence, so only a clear loss counts.

    Args:
        has_lost: whether a number or a stand-in is known to be missing too.
    """
    length, written = weight(source), weight(output)
    if written >= _SHORT * length:
        return False
    is_clear = has_lost or written < _HALF * length
    return length >= _LONG or (is_clear and length >= _MIDDLING) or bool(_CUTS[0][0].search(source))


def is_echo(output: str, source: str) -> bool:
    """Whether the model has copied the words of several sentences."""
    return bool(_CUTS[0][0].search(source)) and _WORDS.findall(output) == _WORDS.findall(source)


def runs_on(source: str) -> bool:
    """Whether it goes on without punctuation for longer than models follow."""
    return any(weight(one) > _LONGEST_RUN for one in _RUN_ON.findall(source))


def middle(text: str, most: float = math.inf) -> int | None:
    """The best place to cut it in two, if any costs at most so much."""
    low, high = min(_FEWEST, len(text) // 4), max(len(text) - _FEWEST, 3 * len(text) // 4)
    best, least = None, most
    for pattern, cost in _CUTS:
        for found in pattern.finditer(text, low, high) if cost < least else ():
            if (
                0 < found.end() < len(text)
                and (own := cost + abs(found.end() / len(text) - 0.5)) < least
            ):
                best, least = found.end(), own
    return best


def lost_literals(source: str, output: str) -> Iterator[Found]:
    """The long numbers, file names and identifiers of the source that the output lacks.

    A number may change its separators, and lose its last zeros, as in 2.5 million.
    """
    for found in _LITERAL.finditer(source) if _HAS_LITERAL.search(source) else ():
        if found["number"]:
            is_kept = _has_number(output, found[0])
        else:
            is_kept = found[0].lower() in output.lower()
        if not is_kept:
            yield found.start(), found.end(), Span(found[0])


def _has_number(output: str, number: str) -> bool:
    """In any script's digits, and with any separators that do not garble it."""
    (own,) = _numbers(number)
    digits = "".join(own[::2])
    if len(digits) < 4 or len(core := digits.strip("0")) < 3:
        return True
    for parts in _numbers(output):
        marks = parts[1::2]
        if (found := "".join(parts[::2])) == digits and len(marks) == len(own[1::2]) > 1:
            return len({*zip(marks, own[1::2], strict=True)}) == len({*marks}) == len({*own[1::2]})
        if digits in found or found.strip("0") == core:
            return True
    return False


def _numbers(text: str) -> list[list[str]]:
    """Of each, its runs of digits with the separators between them."""
    if not text.isascii():
        text = "".join(str(unicodedata.decimal(one, one)) for one in text)
    return [regex.split(r"(\D)", one) for one in _NUMBER.findall(text)]
