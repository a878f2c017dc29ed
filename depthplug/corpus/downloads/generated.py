"""A toy German-English corpus from a small grammar, for machines with no data and no network.

Word-for-word translation fails on it. The German side has verb-second order, a participle at
the end of the clause and verb-final subordinate clauses; articles and adjectives agree in gender,
number and case, and verbs in number. Scores on it say nothing about real text.
"""

import random
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_text

SIZES = {"train": 12_000, "valid": 200, "test": 200}

# gender, German singular and plural, English singular and plural
_NOUNS = [
    ("m", "Hund", "Hunde", "dog", "dogs"),
    ("m", "Mann", "Männer", "man", "men"),
    ("m", "Vogel", "Vögel", "bird", "birds"),
    ("m", "Lehrer", "Lehrer", "teacher", "teachers"),
    ("m", "König", "Könige", "king", "kings"),
    ("f", "Frau", "Frauen", "woman", "women"),
    ("f", "Katze", "Katzen", "cat", "cats"),
    ("f", "Ziege", "Ziegen", "goat", "goats"),
    ("f", "Maus", "Mäuse", "mouse", "mice"),
    ("f", "Tante", "Tanten", "aunt", "aunts"),
    ("n", "Kind", "Kinder", "child", "children"),
    ("n", "Pferd", "Pferde", "horse", "horses"),
    ("n", "Mädchen", "Mädchen", "girl", "girls"),
    ("n", "Huhn", "Hühner", "chicken", "chickens"),
]
_ADJECTIVES = [
    ("klein", "small"),
    ("groß", "big"),
    ("alt", "old"),
    ("jung", "young"),
    ("schnell", "fast"),
    ("ruhig", "quiet"),
    ("traurig", "sad"),
    ("hungrig", "hungry"),
]
# German singular, plural and participle; English the same
_VERBS = [
    ("sieht", "sehen", "gesehen", "sees", "see", "seen"),
    ("findet", "finden", "gefunden", "finds", "find", "found"),
    ("hört", "hören", "gehört", "hears", "hear", "heard"),
    ("ruft", "rufen", "gerufen", "calls", "call", "called"),
    ("malt", "malen", "gemalt", "paints", "paint", "painted"),
    ("trägt", "tragen", "getragen", "carries", "carry", "carried"),
    ("besucht", "besuchen", "besucht", "visits", "visit", "visited"),
]
_ADVERBIALS = [
    ("heute", "today"),
    ("im Garten", "in the garden"),
    ("am Fluss", "by the river"),
    ("auf der Straße", "in the street"),
]
_CONJUNCTIONS = [("weil", "because"), ("obwohl", "although"), ("wenn", "when")]


def _noun_phrase(rng: random.Random, *, subject: bool) -> tuple[str, str, bool]:
    """German, English, and whether it is plural."""
    gender, *forms = rng.choice(_NOUNS)
    plural = rng.random() < 0.4
    if plural:
        article, ending = "die", "en"
    elif gender == "m":
        article, ending = ("der", "e") if subject else ("den", "en")
    else:
        article, ending = "die" if gender == "f" else "das", "e"
    german, english = [article, forms[plural]], ["the", forms[2 + plural]]
    if rng.random() < 0.5:
        stem, adjective = rng.choice(_ADJECTIVES)
        german.insert(1, stem + ending)
        english.insert(1, adjective)
    return " ".join(german), " ".join(english), plural


def _clause(rng: random.Random, *, subordinate: bool) -> tuple[str, str]:
    subject, english_subject, plural = _noun_phrase(rng, subject=True)
    thing, english_thing, _ = _noun_phrase(rng, subject=False)
    verb = rng.choice(_VERBS)
    finite, participle, english_verb = verb[plural], "", verb[3 + plural]
    if rng.random() < 0.4:
        finite, participle = ("hat", "haben")[plural], verb[2]
        english_verb = f"{('has', 'have')[plural]} {verb[5]}"
    where, english_where = rng.choice(_ADVERBIALS) if rng.random() < 0.5 else ("", "")
    if subordinate:
        german = [subject, where, thing, participle, finite]
    elif where and rng.random() < 0.5:
        german = [where, finite, subject, thing, participle]
    else:
        german = [subject, finite, where, thing, participle]
    english = [english_subject, english_verb, english_thing, english_where]
    return " ".join(filter(None, german)), " ".join(filter(None, english))


def _sentence(rng: random.Random) -> tuple[str, str]:
    german, english = _clause(rng, subordinate=False)
    if rng.random() < 0.3:
        conjunction, second = rng.choice(_CONJUNCTIONS), _clause(rng, subordinate=True)
        german += f", {conjunction[0]} {second[0]}"
        english += f" {conjunction[1]} {second[1]}"
    return f"{german[0].upper()}{german[1:]}.", f"{english[0].upper()}{english[1:]}."


def write_generated_corpus(folder: Path) -> None:
    """Write `{train,valid,test}.{de,en}`, the same every time. No source occurs twice."""
    rng = random.Random(1)
    seen: set[str] = set()
    texts = {}
    for split, size in SIZES.items():
        pairs: list[tuple[str, str]] = []
        while len(pairs) < size:
            pair = _sentence(rng)
            if pair[0] not in seen:
                seen.add(pair[0])
                pairs.append(pair)
        for side, lang in enumerate(("de", "en")):
            texts[folder / f"{split}.{lang}"] = "".join(f"{pair[side]}\n" for pair in pairs)
    for path, text in texts.items():
        if path.is_file() and path.read_bytes() != text.encode():
            raise DepthplugError(f"{path} holds other text: remove it, or choose another --out")
    for path, text in texts.items():
        write_text(path, text)
