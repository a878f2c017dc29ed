"""Metrics that score each sentence, such as COMET, in the form that sacreBLEU's tests take."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sacrebleu.metrics.base import Metric, Score

from depthplug.base.errors import DepthplugError
from depthplug.text.metrics import References, first_references

SENTENCE_METRICS: dict[str, Callable[[list[str], list[str], list[str]], Iterable[float]]] = {}
"""By name: from sources, outputs and references to a score for each. Higher must be better."""


class MeanMetric(Metric):
    """The mean of one of those. An output that several systems have is scored once."""

    def __init__(self, name: str, sources: Sequence[str], references: References) -> None:
        super().__init__()
        self._name, self._sources, self.num_refs = name, sources, 1
        self._references, self._known = first_references(references), dict[tuple[int, str], float]()

    def _extract_corpus_statistics(self, hypotheses: Sequence[str], references: Any) -> Any:
        if new := [one for one in enumerate(hypotheses) if one not in self._known]:
            rows = ((self._sources[place], text, self._references[place]) for place, text in new)
            found = [*map(float, SENTENCE_METRICS[self._name](*map(list, zip(*rows, strict=True))))]
            if len(found) != len(new) or not all(map(math.isfinite, found)):
                raise DepthplugError(f"--metric {self._name} must give each output a finite score")
            self._known.update(zip(new, found, strict=True))
        return [[self._known[one], 1] for one in enumerate(hypotheses)]

    def _aggregate_and_compute(self, stats: list[list[Any]]) -> Score:
        return self._compute_score_from_stats([*map(sum, zip(*stats, strict=True))])

    def _compute_score_from_stats(self, stats: list[Any]) -> Score:
        return Score(self._name, float(stats[0] / stats[1]))

    def _unused(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("sacreBLEU needs these only to score one sentence after another")

    _preprocess_segment = _extract_reference_info = _compute_segment_statistics = _unused
