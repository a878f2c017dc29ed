"""The one place that knows what a language code means."""

import difflib
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

UNKNOWN_LANGUAGE = "und"

_MEMBERS = """
ara:arb aym:ayr aze:azj din:dik est:ekk fas:pes fas-AF:prs fil:tgl ful:fuv kau:knc kur:kmr lav:lvs
mlg:plt mon:khk msa:zsm nep:npi nor:nob ori:ory orm:gaz por-BR:pob pus:pbt que:quy sqi:als swa:swh
uzb:uzn yid:ydd zho:cmn
"""
_USUAL = dict(one.split(":") for one in _MEMBERS.split())
"""The code by which models know the standard form of a language that has several."""
_APART = frozenset({"twi", "fat", "prs"})  # The registry would put another language in their place.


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
    """The one of a model's `codes` that a user means, by a code in any spelling or by a name.

    A script that the user names or implies, as in zh-TW, must be the model's.
    """
    import langcodes

    if (wanted := _parsed(language_code(lang))) is None:
        return next((one for one in sorted(codes) if one.casefold() == lang.casefold()), None)
    own, script = _alpha3(wanted), _script(wanted)
    usual = _USUAL.get(f"{own}-{wanted.territory}") or _USUAL.get(own)
    is_chosen = bool(wanted.script) or script != _script(langcodes.Language.make(wanted.language))

    def distance(code: str) -> tuple[object, ...] | None:
        if (other := _parsed(code)) is None or (is_chosen and _script(other) != script):
            return None
        found, is_written = _alpha3(other), _script(other) == script
        kinships = found == usual, found == own, _USUAL.get(found) == own or _is_same(lang, code)
        if not any(kinships):
            return None
        place = other.territory != wanted.territory, other.territory is not None
        return not is_written, kinships.index(True), other.script is None, *place, code

    distances = {one: found for one in codes if (found := distance(one)) is not None}
    return min(distances, key=distances.__getitem__, default=None)


def language_code(lang: str) -> str:
    """Of a name such as German. A code only gets _ for its hyphens, which part a pair."""
    import langcodes

    if not re.fullmatch(r"[a-z]{2,3}([_-]\w+)*", lang) and _parsed(lang) is None:
        with suppress(LookupError):
            lang = str(langcodes.find(lang))
    return re.sub(r"\W", "_", lang)


def language_name(lang: str) -> str:
    """In English."""
    found = _parsed(language_code(lang))
    return lang if found is None else str(found.language_name())


@lru_cache(maxsize=4096)
def _parsed(code: str) -> Any:
    """As it is spelt, so that twi stays apart from Akan. mBART has the made-up region XX."""
    import langcodes

    with suppress(ValueError):
        found = langcodes.Language.get(code.removesuffix("_XX"), normalize=False)
        if len(found.language or "") in (2, 3):
            return found
    return None


def _alpha3(language: Any) -> str:
    try:
        return str(language.language if len(language.language) == 3 else language.to_alpha3())
    except LookupError:
        return str(language.language)


def _script(language: Any) -> str | None:
    """Its own, or the likeliest. None for a language of which that is not known."""
    import langcodes

    script = language.script or langcodes.get(_standard(str(language))).maximize().script
    return {"Hang": "Kore", "Aran": "Arab"}.get(script, script)


def _is_same(one: str, other: str) -> bool:
    """Whether two codes are old and new spellings, or a macrolanguage and its main member."""
    first, second = (_standard(language_code(x)).partition("-")[0] for x in (one, other))
    return first == second and not _APART & {x[:3].lower() for x in (one, other)}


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
