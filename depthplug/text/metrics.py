"""sacreBLEU's metrics, set up for a target language."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from typing import Any

import regex
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from depthplug.base.errors import DepthplugError
from depthplug.text.languages import base_language

References = Sequence[str | tuple[str, ...]]
"""For each sentence, its one reference or its several."""

SAMPLE_LINES = 200
_BY_LANGUAGE = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
_SCRIPTS = regex.compile(
    r"(?P<han>\p{Han})|(?P<kana>[\p{Hiragana}\p{Katakana}])|(?P<hangul>\p{Hangul})"
    r"|(?P<unspaced>\p{Line_Break=Complex_Context})|(?P<other>\p{L}+)"
)


def bleu_tokenizer(lang: str, sample: Iterable[str]) -> str:
    """By the language, as sacreBLEU chooses, or else by the script of some references.

    Thai and its like have no spaces and no tokeniser of their own, so they go by characters.
    """
    if (known := _BY_LANGUAGE.get(base_language(lang or "und"))) is not None:
        return known
    text = " ".join(islice(sample, SAMPLE_LINES))
    counts = Counter(found.lastgroup for found in _SCRIPTS.finditer(text))
    cjk = counts["han"] + counts["kana"]
    sizes = {
        "13a": counts["other"],
        "ja-mecab" if 10 * counts["kana"] > cjk else "zh": cjk,
        "ko-mecab": counts["hangul"],
        "char": counts["unspaced"],
    }
    return max(sizes, key=sizes.__getitem__)


def first_references(references: References) -> list[str]:
    return [one if isinstance(one, str) else one[0] for one in references]


def build_bleu(lang: str, tokenize: str, lowercase: bool, references: References = ()) -> BLEU:
    try:
        return BLEU(
            lowercase=lowercase,
            force=tokenize == "none",
            tokenize=tokenize,
            trg_lang="" if tokenize == "none" else base_language(lang or "und"),
            references=_streams(references),
        )
    except (RuntimeError, ImportError) as error:
        reason = " ".join(str(error).split())
        raise DepthplugError(f"BLEU's tokeniser is missing: {reason}") from error


def build_chrf(lowercase: bool, references: References = (), word_order: int = 0) -> CHRF:
    """With a `word_order` of 2, it is chrF++."""
    return CHRF(word_order=word_order, lowercase=lowercase, references=_streams(references))


def _streams(references: References) -> Any:
    """As sacreBLEU takes them: one list for each translator, with None where one has no line."""
    rows = ((one,) if isinstance(one, str) else one for one in references)
    return list(zip_longest(*rows)) or None


class _NoRepeats(logging.Filter):
    """sacreBLEU would repeat a warning for each system."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = (message := record.getMessage()) not in self._said
        self._said.add(message)
        return is_new


def warn_once() -> None:
    """From now on, let each of sacreBLEU's warnings through one time."""
    logger = logging.getLogger("sacrebleu")
    logger.filters = [*(x for x in logger.filters if not isinstance(x, _NoRepeats)), _NoRepeats()]
