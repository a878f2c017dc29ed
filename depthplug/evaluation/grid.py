"""Decoding one test set at every depth, and scoring the cells against each other."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from statistics import fmean
from typing import Any

from depthplug.evaluation.decoding import Decoding, decode_in_turns, tally_of
from depthplug.evaluation.selection import Cell, cell_name, cell_options, oracle_cell, pareto_front
from depthplug.evaluation.significance import METRICS, Scoring
from depthplug.search.policy import Policy
from depthplug.text.metrics import References
from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)


def choose_cells(
    translator: Translator,
    encoder_depths: Sequence[int] | None = None,
    decoder_depths: Sequence[int] | None = None,
    thoughts: Sequence[int] | None = None,
) -> list[Cell]:
    """Full depth, which is the baseline, and then the other cells from deep to shallow.

    With gates, the depth that they select stands for full depth. A recurrent decoder has one depth.
    """
    model, config = translator.model, translator.model.decoder.config
    full: Cell = model.encoder.depth, model.decoder.depth
    axes = [
        encoder_depths or model.encoder.depths,
        decoder_depths or ([config.layers] if config.is_recurrent else model.decoder.depths),
    ]
    for count in thoughts or ():  # Refuse a bad choice before the work starts.
        model.with_thoughts(count)
    if config.sampled_thoughts:
        full = *full, config.thought_tokens
        axes.append(thoughts or range(config.thought_tokens + 1))
    cells = set(product(*axes))
    for cell in cells:
        model.at_depth(*cell[:2])
    return [full, *sorted(cells - {full}, reverse=True)]


def fixed_policies(cells: Sequence[Cell]) -> list[Policy]:
    return [Policy(**cell_options(cell)) for cell in cells]


def cost_of_choices(
    translator: Translator, sources: list[str], options: dict[str, Any], cells: list[Cell]
) -> dict[str, Any]:
    """Of decoding each sentence at its cell, beside full depth, as if choosing were free."""
    full, chosen = decode_in_turns(translator, [Policy(), fixed_policies(cells)], sources, options)
    return chosen.costs(full)


def score_grid(
    decodings: Mapping[Cell, Decoding],
    references: References,
    scoring: Scoring,
    policies: Sequence[tuple[dict[str, Any], Decoding]] = (),
    time_choices: Callable[[list[Cell]], dict[str, Any]] | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """The scores of `grid.json`, and the oracle's translations. The first cell is the baseline.

    Args:
        policies: further decodings, each with what the report should say of it.
        time_choices: gives the costs of decoding each sentence at a cell of its own.
    """
    logger.info("scoring %d cells, with paired tests", len(decodings))
    table = sentence_chrf(list(decodings.values()), references, scoring)
    choices = [oracle_cell(dict(zip(decodings, row, strict=True))) for row in table]
    oracle = [decodings[cell].translations[place] for place, cell in enumerate(choices)]
    oracle_lines, oracle_tally = [one.text for one in oracle], tally_of(oracle)

    described = [
        ({**cell_options(cell), "mean_sentence_chrf": fmean(column)}, decoding)
        for (cell, decoding), column in zip(
            decodings.items(), zip(*table, strict=True), strict=True
        )
    ] + list(policies)
    comparison = scoring.compare([*(one.lines for _, one in described), oracle_lines], references)
    *system_scores, oracle_scores = (
        {
            **{metric: system[metric].score for metric in METRICS},
            **{f"{metric}_interval": system[metric].interval for metric in METRICS},
            **{f"{metric}_p_value": system[metric].p_value for metric in METRICS},
        }
        for system in comparison.systems
    )
    full, chosen = described[0][1], Counter(choices)
    rows = [
        {**description, **scores, **decoding.costs(full)}
        for (description, decoding), scores in zip(described, system_scores, strict=True)
    ]
    cells = rows[: len(decodings)]
    front = pareto_front([(cell["speedup"], cell["bleu"]) for cell in cells])
    if len(chosen) == 1:  # The oracle is that cell, which has been timed.
        oracle_costs = decodings[choices[0]].costs(full)
    else:
        oracle_costs = time_choices(choices) if time_choices else {}
    report = {
        "sentences": len(references),
        "signatures": comparison.signatures,
        "cells": [{**cell, "pareto": best} for cell, best in zip(cells, front, strict=True)],
        "policies": rows[len(decodings) :],
        "oracle": {
            **oracle_scores,
            "mean_sentence_chrf": fmean(map(max, table)),
            **oracle_costs,
            "average_exit": oracle_tally.average_exit,
            "flops_per_token": oracle_tally.flops_per_token,
            "histogram": {cell_name(cell): chosen[cell] for cell in decodings},
        },
    }
    return report, oracle_lines


def sentence_chrf(
    decodings: Sequence[Decoding], references: References, scoring: Scoring
) -> list[list[float]]:
    """For each sentence, its chrF in each decoding."""
    return scoring.sentence_chrf([one.lines for one in decodings], references)
