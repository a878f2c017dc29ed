"""What happens to a line's characters before it is tokenised."""

import unicodedata

import regex

from depthplug.base.errors import DepthplugError

# What some tool or other takes for the end of a line.
_BREAKS = dict.fromkeys(map(ord, "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"), " ")
_SURROGATE = regex.compile(r"[\ud800-\udfff]")
_SPACES = regex.compile(r"[ \t]+")

_JOINING = "".join(
    rf"\p{{scx={script}}}"
    for script in (
        *("Arabic", "Syriac", "Mongolian", "Devanagari", "Bengali", "Gurmukhi", "Gujarati"),
        *("Oriya", "Tamil", "Telugu", "Kannada", "Malayalam", "Sinhala"),
    )
)
_SHAPING = regex.compile(
    "(?:"  # First the invisible characters that belong to the spelling, and stay.
    rf"(?<=[{_JOINING}])[\u200c\u200d\u180b-\u180f]"
    r"|(?<=\p{Line_Break=Complex_Context})\u200b"  # It parts the words of Thai or Khmer.
    r"|(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}])[\u200d\ufe0f\U000e0020-\U000e007f]+"
    r"|\ufe0f(?=\u20e3)"
    r")(*SKIP)(*FAIL)|[\p{Default_Ignorable_Code_Point}\0-\x08\x0e-\x1b\x7f]"
)
# Ligatures, Arabic's positional forms, and wide, narrow or styled letters and digits.
_LETTER_FORMS = regex.compile(
    r"(?V1)[[\ufb00-\ufdff\ufe70-\ufefc\uff00-\uffdc\U0001d400-\U0001d7ff]&&[\p{L}\p{N}]]+"
)


def check_characters(line: str, name: str) -> None:
    """Refuse what Python makes of bytes that did not decode."""
    if found := _SURROGATE.search(line):
        raise DepthplugError(
            f"{name} holds the lone surrogate U+{ord(found[0]):X}, which is no character: "
            "decode the text with its true encoding"
        )


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def one_line(text: str) -> str:
    """`text` in NFC, with a space for everything that could split it."""
    return nfc(text.translate(_BREAKS))


def single_spaces(text: str) -> str:
    """One space for each run of spaces and tabs. Special spaces, such as no-break ones, stay."""
    return str(_SPACES.sub(" ", text)).strip(" ")


def plain_source(text: str) -> str:
    """Without what only changes the look of a word, such as a soft hyphen or a ligature.

    This is less than NFKC, which would also make 102 of 10².
    """
    if not (text.isascii() and text.isprintable()):
        text = _SHAPING.sub("", text)
        text = _LETTER_FORMS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return nfc(" ".join(text.split()))
