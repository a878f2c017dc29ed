"""The options of a search."""

import math
from dataclasses import dataclass

from depthplug.errors import DepthplugError, check_at_least, flag


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """fairseq's search flags, with its names, meanings and defaults."""

    beam: int = 5
    lenpen: float = 1.0
    unkpen: float = 0.0
    min_len: int = 1
    no_repeat_ngram_size: int = 0
    temperature: float = 1.0
    unnormalized: bool = False

    def __post_init__(self) -> None:
        check_at_least("beam", self.beam, 1)
        check_at_least("min_len", self.min_len, 0)
        check_at_least("no_repeat_ngram_size", self.no_repeat_ngram_size, 0)
        if not 0 < self.temperature < math.inf:
            raise DepthplugError(f"--temperature {self.temperature}: must be above 0")
        if not math.isfinite(self.lenpen):
            raise DepthplugError(f"--lenpen {self.lenpen}: must be a finite number")
        if not self.unkpen > -math.inf:
            raise DepthplugError(f"--unkpen {self.unkpen}: must be a number or inf")


def length_limit(source_length: int, max_len_a: float, max_len_b: int, positions: int) -> int:
    """The most tokens that an output may have before its end-of-sentence token."""
    for name, value in ("max_len_a", max_len_a), ("max_len_b", max_len_b):
        if not math.isfinite(value):
            raise DepthplugError(f"{flag(name)} {value}: must be a finite number")
    return min(int(max_len_a * source_length + max_len_b), positions - 1)
