"""fairseq-generate's --scoring sacrebleu and chrf, set up for the target language."""

import logging
from collections.abc import Callable
from typing import Any

from fairseq.scoring import BaseScorer
from sacrebleu.metrics.base import Metric

from depthplug.compat.commands import on_command_line
from depthplug.text.metrics import build_bleu, build_chrf

logger = logging.getLogger(__name__)


class TextScorer(BaseScorer):
    def __init__(self, metric: Metric) -> None:
        super().__init__(None)
        self._metric = metric

    def score(self) -> float:
        return float(self._metric.corpus_score(self.pred, [self.ref]).score)

    def result_string(self) -> str:
        score = self._metric.corpus_score(self.pred, [self.ref])
        logger.info("sacreBLEU's signature: %s", self._metric.get_signature())
        return str(score.format())


def text_scorer(choice: Any, defaults: Callable[[], tuple[str, str, bool]]) -> TextScorer | None:
    """None for another scorer. `defaults` gives the arguments of `build_bleu`."""
    name = getattr(choice, "_name", choice)
    if name == "bleu" and on_command_line("--sacrebleu"):  # fairseq takes it, and does nothing.
        name = "sacrebleu"
    if name not in ("sacrebleu", "chrf"):
        return None
    lang, tokenize, lowercase = defaults()
    if name == "chrf":
        return TextScorer(build_chrf(lowercase))
    given = str(getattr(choice, "sacrebleu_tokenizer", "13a"))
    if given != "13a" or on_command_line("--sacrebleu-tokenizer"):
        tokenize = given
    tokenize = "char" if getattr(choice, "sacrebleu_char_level", False) else tokenize
    lowercase = lowercase or getattr(choice, "sacrebleu_lowercase", False)
    return TextScorer(build_bleu(lang, tokenize, lowercase))
