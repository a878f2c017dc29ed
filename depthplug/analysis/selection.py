"""Choosing among cells: the per-sentence oracle and the Pareto front."""

from collections.abc import Mapping, Sequence

Cell = tuple[int, int]
"""An encoder depth and a decoder depth."""


def cell_name(cell: Cell) -> str:
    return f"{cell[0]}+{cell[1]}"


def oracle_cell(scores: Mapping[Cell, float]) -> Cell:
    """The cell with one sentence's best score.

    Ties go to the cheapest: the fewest decoder layers, which dominate the time, then the fewest
    encoder layers.
    """
    return min(scores, key=lambda cell: (-scores[cell], cell[1], cell[0]))


def pareto_front(points: Sequence[tuple[float, float]]) -> list[bool]:
    """For each (speed, quality), whether no other is as good in both and better in one."""
    return [
        not any(
            other != point and other[0] >= point[0] and other[1] >= point[1] for other in points
        )
        for point in points
    ]
