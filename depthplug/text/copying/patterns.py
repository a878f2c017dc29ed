"""The spans that their form gives away: tags, addresses, placeholders, code and emoji."""

import html
from collections.abc import Iterator

import regex

from depthplug.text.copying.marked import MARK, Found, Kind, Marked, Span

# A line with none of these, and with only characters that the model reads, has no span.
SIGNS = regex.compile(r"[<{%$`\\/@&*#\[]|www\.")
EMOJI = r"\p{Emoji_Presentation}\p{Emoji_Modifier}\p{Regional_Indicator}\ufe0f\u20e3"

_BLOCKS = frozenset(
    "blockquote body br caption dd div dl dt figcaption h1 h2 h3 h4 h5 h6 head hr html li ol "  # noqa: SIM905
    "option p section table tbody td th thead title tr ul".split()
)
_ATTRIBUTES = r"""(?:\s+[\w:.-]+(?:\s*=\s*(?:"[^"]*+"|'[^']*+'|[^\s<>"']++))?)*+\s*"""
_IN_URL = r"""[^\s<>"'`()\[\]{}\u201c\u201d\u2019\u00ab\u00bb\u3001-\u303f\uff01-\uff20]"""
_URL_REST = rf"(?:{_IN_URL}|\({_IN_URL}*+\)|\{{\w*+\}}|\[\w*+\]|'(?=\w))*(?<![.,:;!?*])"
_NAME = r"[\w.~$%-]"
_FILE = rf"{_NAME}*(?<!\.)"
_BRANCH = r"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"
_NOTE = r"<!--.{0,4000}?-->|<sup>[^<>]{1,9}</sup>|\x1b\[[0-9;]{0,40}+m"  # The last is a colour.
_WHOLE = {
    "code": r"<(?P<verbatim>code|codeph|kbd|samp|tt|pre|script|style)\b[^<>]*+>"
    r".{0,4000}?</(?P=verbatim)>",
    "untranslated": r"""<(?P<own>\w++)[^<>]*\btranslate=["']?no\b[^<>]*+>.{0,4000}?</(?P=own)>""",
    "formula": r"(?<!\w)(?:\w{1,20}+<sub>\w{1,9}</sub>)++\w*+",
    "backticks": r"(?<!`)(?P<ticks>`{1,3})(?![`\s])[^`]{1,1000}+(?P=ticks)",
    "url": rf"(?<![a-z0-9])(?:[a-z][a-z0-9+]{{1,15}}://|www\.|mailto:)(?=[\w/\[]){_URL_REST}",
    "address": r"(?<![a-z0-9.+_-])[a-z0-9.+_-]{1,64}+@[a-z0-9-]++(?:\.[a-z0-9-]++)++",
    "windows": rf"(?<![\w\\])(?:[a-z]:|\\|%\w++%)\\(?:{_NAME}++(?: [\w()]++){{0,2}}\\)*+{_FILE}",
    "unix": rf"(?<![\w/<.~)\]])(?:~|\.\.?|/{_NAME}++)/(?:{_NAME}++/)*+{_FILE}",
    "template": r"\{\{[^{}]{1,200}+\}\}|\{%[^{}]{1,200}%\}|<%.{1,200}?%>|<\?.{1,200}?\?>",
    "plural": rf"\{{\w++,\s*+(?:plural|select|number|date|time)(?:[^{{}}]++|{_BRANCH})*+\}}",
    "field": r"[$%#]?\{[^\s{}]{0,100}+\}",
    "printf": r"(?<!\d)%(?:\(\w++\)|\d++\$)?[-+#0]?\d*+(?:\.\d++)?(?-i:l{0,2}[sdifuxXc@])(?![a-z])",
    "variable": r"(?<![\w$])\$[a-z_]\w*+|(?P<fence>[%#])[a-z_][a-z0-9_]*+(?P=fence)",
    "shown_tag": r"&lt;/?[\w:.-]++[^&<>]{0,200}+&gt;",
}
_SPAN = regex.compile(
    "|".join(
        [
            f"(?P<whole>{'|'.join(_WHOLE.values())})",
            rf"(?P<ornament>{_NOTE}|(?:(?=[{EMOJI}]|\S[\ufe0f\u20e3])\X)++)",
            rf"<(?P<closes>/?)(?P<tag>[a-z][\w:.-]*+|\d++){_ATTRIBUTES}(?P<empty>/?)>",
            r"(?P<escaped>(?<!\\)(?:\\[nt])++(?![\w.]*\\))",
            r"(?P<left>\*\*)(?=[^\s*][^*]{0,500}+(?<!\s)(?P<right>\*\*))",
            r"(?P<left>!?\[)(?=[^\[\]]{1,500}+(?P<right>\]\([^\s()]{1,2000}+\)))",
            rf"{MARK}|(?P<entity>&(?:[a-z]\w{{1,30}}|#x?[0-9a-f]{{1,6}});)",
        ]
    ),
    regex.I | regex.S,
)
_READ_ENTITIES = "&'\""


def formal_spans(line: str, *, entities: bool) -> tuple[Marked, bool]:
    """Also whether the line is markup, in which the model's own & and < must be escaped.

    Args:
        entities: False for tokenised text, in which they are the tokeniser's own.
    """
    texts: list[str] = []
    spans: list[Span] = []
    done, is_markup = 0, False
    for start, stop, span in _found(line):
        is_entity = span.text[0] == "&" and span.text[-1] == ";"
        if is_entity and not entities:
            continue
        is_markup |= is_entity or span.text[0] == "<"
        if is_entity and (character := html.unescape(span.text)) in _READ_ENTITIES:
            texts += line[done:start], character
        else:
            texts += line[done:start], MARK
            spans.append(span)
        done = stop
    has_bare = any(x in one for one in (*texts[::2], line[done:]) for x in "<&")
    return Marked("".join(texts) + line[done:], tuple(spans)), is_markup and not has_bare


def _found(line: str) -> Iterator[Found]:
    """Markdown's closing is found with its opening, and waits for its turn."""
    waiting: list[Found] = []
    place = 0
    while True:
        limit = waiting[-1][0] if waiting else len(line)
        if (match := _SPAN.search(line, place, limit)) is None:
            if not waiting:
                return
            yield waiting[-1]
            place = waiting.pop()[1]
            continue
        if match["right"]:
            closing = Span(match["right"], Kind.CLOSING, match["left"])
            waiting.append((match.start("right"), match.end("right"), closing))
        yield match.start(), (place := match.end()), _span(match)


def _span(match: "regex.Match[str]") -> Span:
    text = match[0]
    if name := match["tag"]:
        if (name := name.lower()) in _BLOCKS:
            return Span(text, Kind.BREAK)
        if match["empty"] or name in ("img", "input", "wbr"):
            return Span(text, Kind.ORNAMENT)
        return Span(text, Kind.CLOSING if match["closes"] else Kind.OPENING, name)
    if match["left"]:
        return Span(text, Kind.OPENING, text)
    if match["escaped"]:
        return Span(text, Kind.BREAK)
    is_space = match["entity"] and not html.unescape(text).strip()
    return Span(text, Kind.ORNAMENT if match["ornament"] or is_space else Kind.WORD)
