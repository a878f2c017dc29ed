"""Systematic samples of depths, in proportion to their weights (Madow 1949).

A batch has a row for each evenly spaced point, and its sentences are shuffled into the rows. So the
number of sentences at each depth follows from the size of the batch alone, and no shape changes
from one step to the next.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, product
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.losses.cell_weights import CellWeights
from depthplug.nn.stack import Depths

Table = tuple[tuple[float, ...], ...]


class Draw(NamedTuple):
    """The depths of a batch's rows.

    Attributes:
        depths: (passes, sentences), the encoder's.
        exits: (count, passes × sentences), the decoder's.
        weights: (N, M), each cell's weight over the chance that a sentence has it.
    """

    depths: Depths
    exits: Depths
    weights: Table


def chances_of(weights: Sequence[float], count: int) -> list[float]:
    """For each depth, its chance to be among `count` different ones. None is above 1.

    They add up to `count`, or to the number of depths that have any weight.
    """
    chances = [0.0] * len(weights)
    left = sorted((one for one, weight in enumerate(weights) if weight), key=weights.__getitem__)
    while left and count * weights[left[-1]] >= sum(weights[one] for one in left):
        chances[left.pop()], count = 1.0, count - 1
    for place in left:
        chances[place] = count * weights[place] / sum(weights[one] for one in left)
    return chances


def depths_at(chances: Sequence[float], points: Sequence[float]) -> Depths:
    """For each of the `points` from 0 to 1, its (count, points) ascending depths.

    The chances are laid end to end, and are hit at the point and at every whole step after it.
    """
    ends = list(accumulate(chances))
    last = max(place for place, chance in enumerate(chances) if chance)
    return tuple(
        tuple(min(bisect_right(ends, point + step), last) + 1 for point in points)
        for step in range(round(ends[-1]))
    )


def shuffled(count: int, device: torch.device) -> Tensor:
    """A permutation that the device draws by itself."""
    return torch.rand(count, device=device).argsort()


def draw_for(weights: CellWeights, sentences: int, passes: int, exits: int) -> Draw:
    """The same for every batch of so many `sentences`, if that leaves out no cell with a weight.

    In a smaller batch, the points are moved at random.
    """
    table = tuple(map(tuple, weights))
    if (fixed := _with_fixed_counts(table, sentences, passes, exits)) is not None:
        return fixed
    rows, columns = _chances(table, passes, exits)
    offsets = torch.rand(2, dtype=torch.float64, device="cpu").tolist()
    chances = [[row * column for column in columns] for row in rows]
    return Draw(*_rows_at(rows, columns, sentences, *offsets), _over(table, chances))


@lru_cache(maxsize=1024)
def _with_fixed_counts(weights: Table, sentences: int, passes: int, exits: int) -> Draw | None:
    drawn = _rows_at(*_chances(weights, passes, exits), sentences, 0.5, 0.5)
    chances = [[0.0] * len(row) for row in weights]
    for number, depths in enumerate(drawn[0]):
        own = (x for row in drawn[1] for x in row[number * sentences : (number + 1) * sentences])
        for (n, rows), (m, columns) in product(Counter(depths).items(), Counter(own).items()):
            chances[n - 1][m - 1] += rows * columns / sentences**2
    cells = (one for rows in zip(weights, chances, strict=True) for one in zip(*rows, strict=True))
    if any(weight and not chance for weight, chance in cells):
        return None
    return Draw(*drawn, _over(weights, chances))


def _chances(weights: Table, passes: int, exits: int) -> tuple[list[float], list[float]]:
    """Of the encoder's depths, and of the decoder's."""
    columns = list(map(sum, zip(*weights, strict=True)))
    return chances_of(list(map(sum, weights)), passes), chances_of(columns, exits)


def _rows_at(
    rows: list[float], columns: list[float], sentences: int, first: float, second: float
) -> tuple[Depths, Depths]:
    """With the points of each stack moved by a share of their distance."""
    depths = depths_at(rows, [(one + first) / sentences for one in range(sentences)])
    places = product(range(len(depths)), range(sentences))
    points = [((one + second) / sentences + number / len(depths)) % 1 for number, one in places]
    return depths, depths_at(columns, points)


def _over(weights: Table, chances: Sequence[Sequence[float]]) -> Table:
    return tuple(
        tuple(weight and weight / chance for weight, chance in zip(*rows, strict=True))
        for rows in zip(weights, chances, strict=True)
    )
