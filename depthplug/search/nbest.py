"""The best outputs of a line, from those of its sentences."""

import heapq
from collections.abc import Sequence
from operator import itemgetter


def best_combinations(scores: Sequence[Sequence[float]], count: int) -> list[list[int]]:
    """The `count` choices of one score from each descending list with the largest sums.

    Each is given as its ranks in the lists, and the best comes first.
    """
    # A choice is its loss against the best, and the few lists in which it is not the first.
    kept: list[tuple[float, dict[int, int]]] = [(0.0, {})]
    for place, own in enumerate(scores):
        changed = [
            (loss + own[0] - own[rank], {**ranks, place: rank})
            for rank in range(1, min(len(own), count))
            for loss, ranks in kept[: count // (rank + 1)]
        ]
        kept = heapq.nsmallest(count, kept + changed, key=itemgetter(0))
    return [[ranks.get(place, 0) for place in range(len(scores))] for _, ranks in kept]
