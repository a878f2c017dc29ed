"""Which training and validation pairs are dropped, and why."""

from dataclasses import dataclass

from depthplug.base.errors import DepthplugError, check_at_least

EMPTY = "an empty side"
MALFORMED = "a wrong number of columns"
DUPLICATE = "the same text as an earlier pair"
OVERLAP = "a source that is in the validation or test set"


@dataclass(frozen=True)
class Cleaning:
    """Lengths count subwords, which also suits languages that are written without spaces."""

    max_length: int = 250
    max_ratio: float = 9.0

    def __post_init__(self) -> None:
        check_at_least("max_length", self.max_length, 1)
        if not self.max_ratio >= 1:
            raise DepthplugError(f"--max-ratio {self.max_ratio}: must be 1 or more")

    def fault(self, source: list[str], target: list[str]) -> str | None:
        """The reason to drop a pair, if there is one."""
        shorter, longer = sorted((len(source), len(target)))
        if shorter == 0:
            return EMPTY
        if longer > self.max_length:
            return f"more than {self.max_length} subwords"
        if longer > self.max_ratio * shorter:
            return f"a length ratio above {self.max_ratio:g}"
        return None
