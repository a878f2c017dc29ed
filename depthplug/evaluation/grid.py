"""Decoding one test set at every depth, and scoring the cells against each other."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from statistics import fmean
from typing import Any

from depthplug.evaluation.decoding import Decoding, decode_in_turns, tally_of
from depthplug.evaluation.selection import Cell, cell_name, cell_options, oracle_cell, ranked_by
from depthplug.evaluation.significance import Scoring
from depthplug.search.policy import Policy
from depthplug.text.metrics import References
from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

NARROW_BEAMS = 1, 2


def choose_cells(
    translator: Translator,
    encoder_depths: Sequence[int] | None = None,
    decoder_depths: Sequence[int] | None = None,
    thoughts: Sequence[int] | None = None,
    named: Sequence[Cell] | None = None,
) -> list[Cell]:
    """Full depth, which is the baseline, and then the other cells from deep to shallow.

    With gates, the depth that they select stands for full depth. A recurrent decoder has one depth.
    Pairs of depths that are `named` take the place of the two lists.
    """
    model, config = translator.model, translator.model.decoder.config
    full: Cell = model.encoder.depth, model.decoder.depth
    decoders = decoder_depths or ([config.layers] if config.is_recurrent else model.decoder.depths)
    pairs = named or list(product(encoder_depths or model.encoder.depths, decoders))
    if not (named or (encoder_depths and decoder_depths)):
        pairs = [one for one in pairs if model.offers(*one)]
    for count in thoughts or ():  # Refuse a bad choice before the work starts.
        model.with_thoughts(count)
    for pair in pairs:
        model.at_depth(*pair)
    cells = set(pairs)
    if config.sampled_thoughts:
        full = *full, config.thought_tokens
        cells = {(*x, count) for x in cells for count in thoughts or range(full[2] + 1)}
    return [full, *sorted(cells - {full}, reverse=True)]


def with_beams(
    cells: Sequence[Cell], beam: int, others: Sequence[int] | None, *, every_encoder: bool
) -> list[tuple[Cell, int]]:
    """The cells of the whole encoder, or of every one, with the `others` or narrower beams."""
    beams = {one for one in NARROW_BEAMS if one < beam} if others is None else {*others} - {beam}
    chosen = [one for one in cells if every_encoder or one[0] == cells[0][0]]
    return [(cell, one) for one in sorted(beams, reverse=True) for cell in chosen]


def fixed_policy(cell: Cell, beam: int | None = None) -> Policy:
    return Policy(**cell_options(cell), beam=beam)


def fixed_policies(cells: Sequence[Cell]) -> list[Policy]:
    return list(map(fixed_policy, cells))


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
    beams: Sequence[tuple[tuple[Cell, int], Decoding]] = (),
) -> tuple[dict[str, Any], list[str]]:
    """The scores of `grid.json`, and the oracle's translations. The first cell is the baseline.

    Args:
        policies: further decodings, each with what the report should say of it.
        time_choices: gives the costs of decoding each sentence at a cell of its own.
        beams: the decodings of some cells with another beam.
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
    ]
    described += [({**cell_options(cell), "beam": beam}, one) for (cell, beam), one in beams]
    fixed = len(described)
    described += policies
    comparison = scoring.compare([*(one.lines for _, one in described), oracle_lines], references)
    *system_scores, oracle_scores = (
        {
            **{metric: one.score for metric, one in system.items()},
            **{f"{metric}_interval": one.interval for metric, one in system.items()},
            **{f"{metric}_p_value": one.p_value for metric, one in system.items()},
        }
        for system in comparison.systems
    )
    full, chosen = described[0][1], Counter(choices)
    rows = [
        {**description, **scores, **decoding.costs(full)}
        for (description, decoding), scores in zip(described, system_scores, strict=True)
    ]
    if len(chosen) == 1:  # The oracle is that cell, which has been timed.
        oracle_costs = decodings[choices[0]].costs(full)
    else:
        oracle_costs = time_choices(choices) if time_choices else {}
    report = {
        "sentences": len(references),
        "signatures": comparison.signatures,
        "cells": rows[: len(decodings)],
        "other_beams": rows[len(decodings) : fixed],
        "policies": rows[fixed:],
        "oracle": {
            **oracle_scores,
            "mean_sentence_chrf": fmean(map(max, table)),
            **oracle_costs,
            "average_exit": oracle_tally.average_exit,
            "flops_per_token": oracle_tally.flops_per_token,
            "histogram": {cell_name(cell): chosen[cell] for cell in decodings},
        },
    }
    return ranked_by(report, scoring.metric), oracle_lines


def sentence_chrf(
    decodings: Sequence[Decoding], references: References, scoring: Scoring
) -> list[list[float]]:
    """For each sentence, its chrF in each decoding."""
    return scoring.sentence_chrf([one.lines for one in decodings], references)
