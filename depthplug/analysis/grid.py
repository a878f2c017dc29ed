"""Decoding one test set at every depth, and scoring the cells against each other."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from statistics import fmean
from typing import Any

from tqdm import tqdm

from depthplug.analysis.machine import describe_machine
from depthplug.analysis.selection import Cell, cell_name, oracle_cell, pareto_front
from depthplug.analysis.significance import METRICS, Scoring
from depthplug.search.options import DecodeOptions
from depthplug.translator import Translation, Translator

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_TURNS = 8


@dataclass(frozen=True)
class Decoding:
    """One cell's translations of the test set, and what they cost."""

    lines: list[str]
    tokens: int
    seconds: float
    at_length_limit: int


def choose_cells(
    translator: Translator,
    encoder_depths: Sequence[int] | None = None,
    decoder_depths: Sequence[int] | None = None,
) -> list[Cell]:
    """Full depth, which is the baseline, and then the other cells from deep to shallow."""
    full = translator.encoder_layers, translator.decoder_layers
    cells = {
        (n, m)
        for n in encoder_depths or range(1, full[0] + 1)
        for m in decoder_depths or range(1, full[1] + 1)
    }
    for cell in cells:
        translator.model.at_depth(*cell)  # Refuse a bad depth before the work starts.
    return sorted(cells | {full}, reverse=True)


def decode_cells(
    translator: Translator, cells: list[Cell], sources: list[str], options: dict[str, Any]
) -> dict[Cell, Decoding]:
    """Time each cell from raw text to raw text, after one batch that warms up the kernels.

    The cells take turns on parts of the text, so that a slow spell of the machine hits them alike.
    """
    batch_size = DecodeOptions(**options).batch_size
    translator.translate(sources[:batch_size], warn=False, **options)
    order = sorted(range(len(sources)), key=lambda place: len(sources[place]))
    size = batch_size * math.ceil(len(order) / batch_size / _TURNS)
    parts = [order[start : start + size] for start in range(0, len(order), size)]
    results: dict[Cell, dict[int, Translation]] = {cell: {} for cell in cells}
    seconds = dict.fromkeys(cells, 0.0)
    for part, (n, m) in tqdm(list(product(parts, cells)), "decoding", unit=" parts", mininterval=5):
        lines = [sources[place] for place in part]
        started = time.perf_counter()
        found = translator.stream(lines, warn=False, encoder_depth=n, decoder_depth=m, **options)
        results[n, m].update(zip(part, found, strict=True))
        seconds[n, m] += time.perf_counter() - started

    decodings = {
        cell: Decoding(
            lines=[by_place[place].text for place in range(len(sources))],
            tokens=sum(one.tokens for one in by_place.values()),
            seconds=seconds[cell],
            at_length_limit=sum(one.reached_limit for one in by_place.values()),
        )
        for cell, by_place in results.items()
    }
    for place in sorted(place for place, one in results[cells[0]].items() if one.pieces > 1):
        logger.warning("line %d is longer than the model's limit: translated in pieces", place + 1)
    if stopped := sum(decoding.at_length_limit for decoding in decodings.values()):
        logger.warning("%d translations in all reached their length limit: see grid.json", stopped)
    return decodings


def score_grid(
    decodings: dict[Cell, Decoding], references: list[str], scoring: Scoring
) -> tuple[dict[str, Any], list[str]]:
    """The scores of `grid.json`, and the oracle's translations. The first cell is the baseline."""
    logger.info("scoring %d cells, with paired tests", len(decodings))
    choices, sentence_chrf = _oracle(decodings, references, scoring)
    oracle_lines = [decodings[cell].lines[place] for place, cell in enumerate(choices)]
    outputs = [decoding.lines for decoding in decodings.values()]
    comparison = scoring.compare([*outputs, oracle_lines], references)
    *cell_scores, oracle_scores = (
        {
            **{metric: system[metric].score for metric in METRICS},
            **{f"{metric}_p_value": system[metric].p_value for metric in METRICS},
        }
        for system in comparison.systems
    )

    full, chosen = next(iter(decodings.values())), Counter(choices)
    cells: list[dict[str, Any]] = [
        {
            "encoder_depth": cell[0],
            "decoder_depth": cell[1],
            **scores,
            "mean_sentence_chrf": fmean(row[cell] for row in sentence_chrf),
            "seconds": decoding.seconds,
            "tokens_per_second": decoding.tokens / decoding.seconds,
            "speedup": full.seconds / decoding.seconds,
            "at_length_limit": decoding.at_length_limit,
        }
        for (cell, decoding), scores in zip(decodings.items(), cell_scores, strict=True)
    ]
    front = pareto_front([(cell["speedup"], cell["bleu"]) for cell in cells])
    report = {
        "sentences": len(references),
        "signatures": comparison.signatures,
        "cells": [{**cell, "pareto": best} for cell, best in zip(cells, front, strict=True)],
        "oracle": {
            **oracle_scores,
            "mean_sentence_chrf": fmean(max(row.values()) for row in sentence_chrf),
            "histogram": {cell_name(cell): chosen[cell] for cell in decodings},
        },
    }
    return report, oracle_lines


def _oracle(
    decodings: dict[Cell, Decoding], references: list[str], scoring: Scoring
) -> tuple[list[Cell], list[dict[Cell, float]]]:
    """Each sentence's best cell by chrF, and its chrF at every cell."""
    table = []
    for place, reference in enumerate(references):
        chrf = scoring.chrf([reference])
        texts = {cell: decoding.lines[place] for cell, decoding in decodings.items()}
        scores = {text: chrf.corpus_score([text], None).score for text in set(texts.values())}
        table.append({cell: scores[text] for cell, text in texts.items()})
    return [oracle_cell(row) for row in table], table


def describe_run(translator: Translator, label: str, options: dict[str, Any]) -> dict[str, Any]:
    """The head of `grid.json`: how the figures were made."""
    settings = asdict(DecodeOptions(**options))
    del settings["encoder_depth"], settings["decoder_depth"]
    weight = translator.model.decoder.embed_tokens.weight
    return {
        "format_version": FORMAT_VERSION,
        "label": label,
        "machine": describe_machine(weight.device),
        "settings": {**settings, "dtype": str(weight.dtype).removeprefix("torch.")},
    }
