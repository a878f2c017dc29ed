"""Choosing among cells: the per-sentence oracle, and the frontier over depth and beam."""

from collections.abc import Mapping, Sequence
from typing import Any

Cell = tuple[int, ...]
"""An encoder depth and a decoder depth, and for a model that lets one choose, its thoughts."""
Row = dict[str, Any]
_AXES = "encoder_depth", "decoder_depth", "decode_thoughts"


def cell_name(cell: Cell) -> str:
    """Such as 6+2, or with one thought 6+6t1."""
    return f"{cell[0]}+{cell[1]}" + "".join(f"t{count}" for count in cell[2:])


def cell_options(cell: Cell) -> dict[str, Any]:
    """Under the names of the decoding options, which are also those of a report's row."""
    return dict(zip(_AXES, cell, strict=False))


def cell_of(row: Mapping[str, Any]) -> Cell:
    """The inverse of `cell_options`."""
    return tuple(row[axis] for axis in _AXES if axis in row)


def oracle_cell(scores: Mapping[Cell, float]) -> Cell:
    """The cell with one sentence's best score.

    Ties go to the cheapest: the fewest thoughts and decoder layers, which dominate the time, then
    the fewest encoder layers.
    """
    return min(scores, key=lambda cell: (-scores[cell], cell[::-1]))


def pareto_front(points: Sequence[tuple[float, float]]) -> list[bool]:
    """For each (speed, quality), whether no other is as good in both and better in one."""
    return [
        not any(
            other != point and other[0] >= point[0] and other[1] >= point[1] for other in points
        )
        for point in points
    ]


def fixed_rows(report: Mapping[str, Any]) -> list[Row]:
    """Those of a `grid.json` with a fixed depth. Only those with another beam have a "beam"."""
    return [*report["cells"], *report.get("other_beams", ())]


def row_name(row: Mapping[str, Any]) -> str:
    """Such as 6+2, or with a beam of 1 that is not the grid's own, 6+2b1."""
    return cell_name(cell_of(row)) + (f"b{row['beam']}" if "beam" in row else "")


def at_full_depth(rows: Sequence[Row]) -> list[Row]:
    """Those with the first row's cell, from slow to fast."""
    own = (one for one in rows if cell_of(one) == cell_of(rows[0]))
    return sorted(own, key=lambda one: one["speedup"])


def metric_of(report: Mapping[str, Any]) -> str:
    """That by which a `grid.json` ranks its rows."""
    return str(report.get("metric", "bleu"))


def ranked_by(report: Mapping[str, Any], metric: str) -> Row:
    """A `grid.json` with the frontier of one of its metrics."""
    rows, count = frontier(fixed_rows(report), metric), len(report["cells"])
    return {**report, "metric": metric, "cells": rows[:count], "other_beams": rows[count:]}


def frontier(rows: Sequence[Row], metric: str = "bleu") -> list[Row]:
    """Each row with its "pareto", and its "gain" in score over full depth that takes no longer.

    The gain is None where no beam makes full depth so fast.
    """
    front, full = pareto_front([(one["speedup"], one[metric]) for one in rows]), at_full_depth(rows)

    def gain(row: Row) -> float | None:
        rivals = [one[metric] for one in full if one["speedup"] >= row["speedup"]]
        return row[metric] - max(rivals) if rivals else None

    return [{**one, "pareto": x, "gain": gain(one)} for one, x in zip(rows, front, strict=True)]
