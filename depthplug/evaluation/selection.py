"""Choosing among cells: the per-sentence oracle and the Pareto front."""

from collections.abc import Mapping, Sequence
from typing import Any

Cell = tuple[int, ...]
"""An encoder depth and a decoder depth, and for a model that lets one choose, its thoughts."""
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
