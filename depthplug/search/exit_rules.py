"""When a hypothesis leaves the decoder. A rule serves the sentences of one search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from depthplug.nn.combinations import THRESHOLD_POLICIES

if TYPE_CHECKING:  # The commands' help names the policies, and must not wait for PyTorch.
    from torch import Tensor, nn

    from depthplug.nn.context import Source

_Plan: TypeAlias = Any


class ExitRule:
    """Asked after each layer below `top`, at which all that are left leave.

    Attributes:
        reads_scores: whether it is shown log-probabilities, in place of states.
        refills: whether later sentences can `join`. Otherwise they wait until all are done.
    """

    reads_scores = refills = False
    _latest: Tensor | None = None

    def __init__(self, top: int) -> None:
        self.top = top

    def latest(self, tokens: Tensor) -> Tensor:
        """The (sentences, hypotheses, 1) exits, in fp32, that a step's tokens do not go above."""
        if self._latest is None or self._latest.shape[:2] != tokens.shape:
            self._latest = tokens.new_full((*tokens.shape, 1), self.top).float()
        return self._latest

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

    def join(self, other: Any) -> None:
        """Take in, after its own, the sentences that an `other` rule of its kind was made for."""


def _lowest_certain(top: int, thresholds: Sequence[float]) -> int:
    """A threshold of 0 ends the decoder there. One of 1 is never tested."""
    return min([top, *(depth for depth, one in enumerate(thresholds, 1) if one == 0)])


def confidence(scores: Tensor) -> Tensor:
    """(..., types) log-probabilities to (...), the likeliest token's probability."""
    return scores.amax(dim=-1).exp()


class Confident(ExitRule):
    """Leave at the first layer n at which the `confidence` is above τ_n."""

    reads_scores = refills = True

    def __init__(self, top: int, thresholds: Sequence[float]) -> None:
        super().__init__(_lowest_certain(top, thresholds))
        self._thresholds = thresholds

    def asks(self, depth: int) -> bool:
        return self._thresholds[depth - 1] < 1

    def stays(self, seen: Tensor, depth: int, rows: Tensor | None) -> Tensor:
        return confidence(seen) <= self._thresholds[depth - 1]


class Planned(ExitRule):
    """Needs no `stays`: a token leaves at its `latest`, or where `Ops.halt` says."""

    refills = True

    def __init__(
        self, top: int, linear: nn.Linear | None = None, thresholds: Sequence[float] = ()
    ) -> None:
        super().__init__(_lowest_certain(top, thresholds))
        self.linear, self.thresholds = linear, tuple(thresholds[: self.top - 1])


class Drawn(Planned):
    def __init__(self, top: int, draw: Callable[[int], Tensor]) -> None:
        """`draw` gives so many exits."""
        super().__init__(top)
        self._draw = draw

    def latest(self, tokens: Tensor) -> Tensor:
        exits = self._draw(tokens.numel()).to(tokens.device, non_blocking=True)
        return exits.view(*tokens.shape, 1).float()


class PerSentence(Planned):
    """All tokens of a sentence take its exit."""

    def __init__(self, top: int, exits: Tensor) -> None:
        """`exits` is (sentences,)."""
        super().__init__(min(top, int(exits.max())))
        self._exits = exits.clamp(max=top).float()

    def latest(self, tokens: Tensor) -> Tensor:
        if self._latest is None or self._latest.shape[:2] != tokens.shape:
            self._latest = self._exits[:, None, None].repeat(1, tokens.size(1), 1)
        return self._latest

    def reorder(self, sentences: Tensor) -> None:
        self._exits, self._latest = self._exits[sentences], None

    def join(self, other: PerSentence) -> None:
        exits = self._exits.new_tensor([*self._exits.tolist(), *other._exits.tolist()])
        self.top, self._exits, self._latest = int(exits.max()), exits, None


def _learned(plan: _Plan, source: Source) -> ExitRule:
    decoder, halting = plan.model.decoder, plan.model.decoder.halting
    if decoder.config.halting == "sequence":
        return PerSentence(decoder.depth, halting.choose(halting(source.mean())))
    # A multinomial classifier is asked once, after the first layer.
    thresholds = plan.thresholds if decoder.config.halting == "geometric" else plan.thresholds[:1]
    return Planned(decoder.depth, halting.linear, thresholds)


POLICIES: dict[str, Callable[[_Plan, Source], ExitRule] | None] = {
    "fixed": None,
    "confidence": lambda plan, _: Confident(plan.model.decoder.depth, plan.thresholds),
    "learned": _learned,
    "selector": None,
    "random": lambda plan, _: Drawn(plan.model.decoder.depth, plan.draw),
}
"""How each gets its rule from a `Plan` and a batch's source. The plan serves those without one."""


def add_policy(name: str, build: Callable[[_Plan, Source], ExitRule]) -> None:
    """Offer `--exit-policy name`. Its `plan.thresholds` are those of --exit-thresholds, or 0.5."""
    POLICIES[name] = build
    THRESHOLD_POLICIES.append(name)
