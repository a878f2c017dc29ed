"""The scores of several systems, with sacreBLEU's paired test against the first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.significance import PairedTest

from depthplug.base.errors import check_at_least, check_choice
from depthplug.base.user_dir import ADVICE
from depthplug.evaluation.sentence_metrics import SENTENCE_METRICS, MeanMetric
from depthplug.text import metrics
from depthplug.text.metrics import References

METRICS = {"bleu": "BLEU", "chrf": "chrF", "chrf++": "chrF++"}
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Score:
    """A corpus score.

    Attributes:
        p_value: of the difference from the baseline, for which it is None.
        interval: half the width of the 95% bootstrap interval, if that test was used.
    """

    score: float
    p_value: float | None
    interval: float | None


@dataclass(frozen=True)
class Comparison:
    """For each system its scores by metric, and for each metric its signature."""

    systems: list[dict[str, Score]]
    signatures: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """How systems are scored and tested.

    Attributes:
        tokenize: BLEU's tokeniser. The default follows `target_lang`, or the references' script.
        test: "bs" for the paired bootstrap, "ar" for approximate randomisation.
        samples: of the test. The default is sacreBLEU's.
        metric: the one that ranks systems, of the `METRICS` or of the `SENTENCE_METRICS`.
        sources: of the sentences, for one of the latter.
    """

    target_lang: str = ""
    tokenize: str | None = None
    lowercase: bool = False
    test: str = "bs"
    samples: int | None = None
    metric: str = "bleu"
    sources: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.samples is not None:
            check_at_least("samples", self.samples, 1, most=100_000)
        check_choice("metric", self.metric, [*METRICS, *SENTENCE_METRICS], ADVICE)
        metrics.warn_once()

    def bleu(self, references: References) -> BLEU:
        lang, sample = self.target_lang, metrics.first_references(references)
        tokenize = self.tokenize or metrics.bleu_tokenizer(lang, sample)
        return metrics.build_bleu(lang, tokenize, self.lowercase, references)

    def build(self, name: str, references: References) -> Metric:
        if name == "bleu":
            return self.bleu(references)
        if name in METRICS:
            return metrics.build_chrf(self.lowercase, references, name.count("+"))
        return MeanMetric(name, self.sources, references)

    def sentence_chrf(
        self, outputs: Sequence[Sequence[str]], references: References
    ) -> list[list[float]]:
        """For each sentence, its chrF in each system's `outputs`."""
        table = []
        for reference, *texts in zip(references, *outputs, strict=True):
            chrf = metrics.build_chrf(self.lowercase, [reference])
            scores = {text: chrf.corpus_score([text], None).score for text in set(texts)}
            table.append([scores[text] for text in texts])
        return table

    def compare(
        self, outputs: Sequence[Sequence[str]], references: References, only: Metric | None = None
    ) -> Comparison:
        """Score each system's `outputs`, of which the first is the baseline's.

        Its own metric comes first, and then BLEU and chrF. With `only`, that is built, and alone.
        """
        names = dict.fromkeys([self.metric, "bleu", "chrf"])
        used = {self.metric: only} if only else {x: self.build(x, references) for x in names}
        # Each is tested on the same samples, so equal outputs are tested once.
        baseline, *others = map(tuple, outputs)
        distinct = list(dict.fromkeys(others))
        tested: list[Sequence[str]] = [baseline, *distinct]
        systems = [(str(place), lines) for place, lines in enumerate(tested)]
        test = PairedTest(systems, used, None, test_type=self.test, n_samples=self.samples or 0)
        signatures, results = test()

        scores: list[dict[str, Score]] = [{} for _ in systems]
        for metric, name in zip(used, signatures, strict=True):
            column: list[Any] = results[name]
            for system, result in zip(scores, column, strict=True):
                p_value = None if result.p_value is None else float(result.p_value)
                if p_value is not None and result.score == column[0].score:
                    p_value = 1.0  # sacreBLEU gives equal scores its smallest p-value.
                interval = None if result.ci is None else float(result.ci)
                system[metric] = Score(float(result.score), p_value, interval)
        scores[1:] = [dict(scores[1 + distinct.index(one)]) for one in others]
        return Comparison(scores, dict(zip(used, map(str, signatures.values()), strict=True)))


def metric_title(name: str) -> str:
    return METRICS.get(name, name)


def format_p(p_value: float | None) -> str:
    """A p-value for a table, starred if it is significant."""
    if p_value is None:
        return ""
    return f"{p_value:.3f}" + ("*" if p_value < SIGNIFICANCE_LEVEL else " ")
