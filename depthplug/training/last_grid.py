"""How much of its test set the grid that ends a run can take in the time that is left."""

import math
import time
from typing import Any

from depthplug.translator.api import Translator

SHARE, MOST_SECONDS = 0.15, 180
"""Of a budget, what is kept for the export and the grid."""
_TIMED_LINES, _FEWEST_LINES = 64, 50
_MEAN_COST = 0.7  # of a row of the grid over full depth's, with its share of the single sentences
_SCORING_SECONDS, _DRAWING_SECONDS = 0.0006, 4  # for a line of a row, and in all


def stride_for(translator: Translator, lines: list[str], seconds: float, **search: Any) -> int:
    """One of each so many `lines` is to be taken."""
    if len(lines) <= _FEWEST_LINES:
        return 1
    begun, some = time.monotonic(), lines[:: max(len(lines) // _TIMED_LINES, 1)]
    translator.translate(some, bare=True, warn=False, **search)  # The first time is slow.
    started = time.monotonic()
    translator.translate(some, bare=True, warn=False, **search)
    each = (time.monotonic() - started) / len(some) * _MEAN_COST + _SCORING_SECONDS
    rows = (translator.encoder_layers + 2) * translator.decoder_layers  # with two more beams
    fitting = (seconds - _DRAWING_SECONDS - (time.monotonic() - begun)) / (each * rows)
    return math.ceil(len(lines) / max(fitting, _FEWEST_LINES))
