"""When a hypothesis leaves the decoder. A rule serves one batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:  # The commands' help names the policies, and must not wait for PyTorch.
    from torch import Tensor

    from depthplug.nn.layers import Source

_Plan: TypeAlias = Any


class Course(NamedTuple):
    """All that a rule will say in one step, as `ExitWalk.finish` takes it."""

    exits: Tensor | None = None
    thresholds: tuple[float, ...] = ()


class ExitRule:
    """Asked after each layer below `top`, at which all that are left leave.

    Attributes:
        reads_scores: whether it is shown log-probabilities, in place of states.
    """

    reads_scores = False

    def __init__(self, top: int) -> None:
        self.top = top

    def course(self, read: Callable[[], Tensor]) -> Course | None:
        """Asked first in each step. With one, the kernels may do without `asks` and `stays`.

        Args:
            read: gives the (rows, width) states after the first layer.
        """
        return None

    def asks(self, depth: int) -> bool:
        """Whether anything can leave at `depth`."""
        return True

    def stays(self, seen: Tensor, depth: int, rows: Tensor | None) -> Tensor:
        """(rows,), whether each hypothesis goes on to the next layer.

        Args:
            seen: (rows, width or types).
            rows: their places in the flattened (sentences, hypotheses), or None for all.
        """
        raise NotImplementedError

    def reorder(self, sentences: Tensor) -> None:
        """Keep these rows of the batch."""


class Thresholded(ExitRule):
    """Leave at the first layer n at which a probability is above τ_n.

    A threshold of 1 is never tested, and one of 0 ends the decoder there.
    """

    def __init__(
        self,
        top: int,
        thresholds: Sequence[float],
        probability: Callable[[Tensor], Tensor],
        *,
        reads_scores: bool,
    ) -> None:
        super().__init__(min([top, *(n for n, one in enumerate(thresholds, 1) if one == 0)]))
        self.reads_scores = reads_scores
        self._thresholds = thresholds
        self._probability = probability

    def asks(self, depth: int) -> bool:
        return self._thresholds[depth - 1] < 1

    def stays(self, seen: Tensor, depth: int, rows: Tensor | None) -> Tensor:
        return self._probability(seen) <= self._thresholds[depth - 1]


class Geometric(Thresholded):
    """By the probabilities of the decoder's own halting classifier."""

    def course(self, read: Callable[[], Tensor]) -> Course:
        return Course(thresholds=tuple(self._thresholds))


def confidence(scores: Tensor) -> Tensor:
    """(..., types) log-probabilities to (...), the likeliest token's probability."""
    return scores.amax(dim=-1).exp()


class PerToken(ExitRule):
    """All exits of a step are known after the first layer."""

    def __init__(self, top: int, choose: Callable[[Tensor], Tensor]) -> None:
        """`choose` maps that layer's (rows, width) states to (rows,) exits."""
        super().__init__(top)
        self._choose = choose

    def course(self, read: Callable[[], Tensor]) -> Course | None:
        if self.top == 1:
            return None
        self._exits = self._choose(read())
        return Course(self._exits)

    def stays(self, seen: Tensor, depth: int, rows: Tensor | None) -> Tensor:
        return (self._exits if rows is None else self._exits[rows]) > depth


class PerSentence(PerToken):
    """All tokens of a sentence take its exit."""

    def __init__(self, top: int, exits: Tensor) -> None:
        """`exits` is (sentences,)."""
        super().__init__(min(top, int(exits.max())), self._repeat)
        self._by_sentence = exits

    def _repeat(self, states: Tensor) -> Tensor:
        return self._by_sentence.repeat_interleave(len(states) // len(self._by_sentence))

    def reorder(self, sentences: Tensor) -> None:
        self._by_sentence = self._by_sentence[sentences]


def _confident(plan: _Plan, source: Source) -> ExitRule:
    return Thresholded(plan.model.decoder.depth, plan.thresholds, confidence, reads_scores=True)


def _learned(plan: _Plan, source: Source) -> ExitRule:
    decoder, halting = plan.model.decoder, plan.model.decoder.halting
    if decoder.config.halting == "geometric":
        return Geometric(decoder.depth, plan.thresholds, halting.probability, reads_scores=False)
    if decoder.config.halting == "sequence":
        return PerSentence(decoder.depth, halting.choose(halting(source.mean())))
    return PerToken(decoder.depth, lambda states: halting.choose(halting(states)))


POLICIES: dict[str, Callable[[_Plan, Source], ExitRule] | None] = {
    "fixed": None,
    "confidence": _confident,
    "learned": _learned,
    "selector": None,
    "random": lambda plan, _: PerToken(plan.model.decoder.depth, plan.draw),
}
"""How each gets its rule from a `Plan` and a batch's source. The plan serves those without one."""
