"""Which tokens take which exit: by their place in the output, and by their probability."""

import math
from collections.abc import Iterable
from typing import Any

from depthplug.search.flops import Tally
from depthplug.translator.translation import Translation

BINS = 10


def exit_profile(translations: Iterable[Translation], layers: int) -> dict[str, Any]:
    """Counts of tokens as `[bin][exit - 1]`, for ten equal bins from 0 to 1."""
    by_position = [[0] * layers for _ in range(BINS)]
    by_probability = [[0] * layers for _ in range(BINS)]
    tally, sentences = Tally(), 0
    for translation in translations:
        tally.add(translation.exits, translation.flops)
        sentences += 1
        for place, depth in enumerate(translation.exits):
            position = (place + 0.5) / len(translation.exits)
            probability = math.exp(min(translation.log_probs[place], 0))
            by_position[int(position * BINS)][depth - 1] += 1
            by_probability[min(int(probability * BINS), BINS - 1)][depth - 1] += 1
    return {
        "sentences": sentences,
        "tokens": tally.tokens,
        "average_exit": tally.average_exit,
        "flops_per_token": tally.flops_per_token,
        "by_exit": [sum(column) for column in zip(*by_position, strict=True)],
        "by_position": by_position,
        "by_probability": by_probability,
    }
