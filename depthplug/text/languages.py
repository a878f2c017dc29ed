"""The one place that knows what a language code means."""

import difflib
import re
from collections.abc import Collection, Iterable
from functools import lru_cache

UNKNOWN_LANGUAGE = "und"


@lru_cache(maxsize=1024)
def base_language(code: str) -> str:
    """The plain code: "zh" for zh_CN, zho, chi, cmn_Hans and so on. A made-up name stays."""
    if re.fullmatch("[a-z]{2}", code):  # Training with a bare --user-dir then needs no library.
        return code
    return _standard(code).partition("-")[0]


def find_language(lang: str, labels: Iterable[str]) -> str | None:
    """The one of a file's `labels` that stands best for the code `lang`, if any does.

    A label is a code in any spelling, or the language's name in English or in itself.
    """
    closeness = {one: _closeness(lang, one) for one in labels}
    best = max(closeness, key=closeness.__getitem__, default=None)
    return best if best is not None and closeness[best] else None


def model_language(lang: str, codes: Collection[str]) -> str | None:
    """The one of a model's `codes` that a user means, by a code in any spelling or by a name."""
    import langcodes

    own = {_standard(one): one for one in sorted(codes)}
    named = (one for standard, one in own.items() if lang.casefold() in _names(standard))
    if found := find_language(lang, sorted(codes)) or next(named, None):
        return found
    wanted, *valid = (one if langcodes.tag_is_valid(one) else "" for one in (_standard(lang), *own))
    # Such as Bokmål for Norwegian.
    alike = wanted and langcodes.closest_supported_match(wanted, [*filter(None, valid)], 1)
    return own.get(alike)


def nearest_languages(lang: str, codes: Iterable[str], count: int = 3) -> list[str]:
    """The `codes` that are spelt most like `lang`, or whose languages' names are."""

    def likeness(code: str) -> float:
        spellings = code.casefold(), base_language(code), *_names(_standard(code))
        return max(difflib.SequenceMatcher(None, lang.casefold(), x).ratio() for x in spellings)

    return sorted(sorted(codes), key=likeness, reverse=True)[:count]


def is_language(label: str) -> bool:
    """Whether `label` is a language's code or name."""
    import langcodes

    if langcodes.tag_is_valid(label) and len(base_language(label)) == 2:
        return True
    try:
        return label.casefold() in _names(str(langcodes.find(label)))
    except LookupError:
        return False


@lru_cache(maxsize=4096)
def _closeness(lang: str, label: str) -> int:
    """0 for another language. Among its varieties, the same script counts, and then the region."""
    import langcodes

    ours, theirs = _standard(lang), _standard(label)
    if ours == theirs:
        return 1000 + (lang == label)
    if ours.partition("-")[0] == theirs.partition("-")[0]:
        valid = langcodes.tag_is_valid(ours) and langcodes.tag_is_valid(theirs)
        return 500 - langcodes.tag_distance(ours, theirs) + ("-" not in theirs) if valid else 2
    return int(label.casefold() in _names(ours))


@lru_cache(maxsize=4096)
def _standard(code: str) -> str:
    import langcodes

    try:
        return str(langcodes.standardize_tag(code, macro=True))
    except ValueError:
        return code.lower().replace("_", "-")


@lru_cache(maxsize=256)
def _names(code: str) -> frozenset[str]:
    import langcodes

    if not langcodes.tag_is_valid(base := code.partition("-")[0]):
        return frozenset()
    language = langcodes.Language.get(base)
    return frozenset({language.display_name().casefold(), language.autonym().casefold()})
