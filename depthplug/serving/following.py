"""Choosing each request's setting by the load, so that few take longer than a target.

Sentences share each step, so a request's time is about its setting's cost × (the sentences in
flight + a few). The best setting is taken for which that product is within a budget. So a burst
lowers the setting at once. The budget is learned: a late answer shrinks it, and one on time lets
it grow, in a ratio at which it comes to rest where `LATE_SHARE` of the answers are late.
"""

from collections.abc import Sequence

from depthplug.serving.frontier import Rung, Setting

LATE_SHARE = 0.025
"""Less than the 5% that a 95th percentile allows, as late answers come in clusters."""
SENTENCE = 120
"""Its characters. A request of more than `LONG` sentences may be late at any load."""
LONG = 4
_FEW = 4  # Reading the weights takes as long as the work for so many sentences.
_RATE = 0.04
_MARGIN = 1.15  # for a step up, so that one batch seldom has to serve two settings
_MEMORY = 0.98  # A step up goes by the recent peak of the load, which fades so with each request.
_LONGER = 2.5  # A sentence at the 95th percentile over a usual one


class Follower:
    """`alone` is the seconds of a usual sentence at the best setting, on an idle server."""

    def __init__(self, rungs: Sequence[Rung], target: float, alone: float) -> None:
        self.rungs, self._target, self._place = rungs, target, 0
        self._peak = 0.0
        self._budget = (1 + _FEW) * target / (alone * _LONGER)

    def choose(self, sentences: float, *, was_idle: bool = False) -> Setting:
        """With so many in flight, those of the new request included."""
        load, last = sentences + _FEW, len(self.rungs) - 1
        self._peak = peak = load if was_idle else max(load, self._peak * _MEMORY)
        while self._place < last and self.rungs[self._place].cost * load > self._budget:
            self._place += 1
        while self._place and self.rungs[self._place - 1].cost * peak * _MARGIN <= self._budget:
            self._place -= 1
        return self.rungs[self._place].setting

    def learn(self, setting: Setting, seconds: float) -> None:
        """From an answer at a setting that it chose. At either end, it could not have done more."""
        if seconds > self._target:
            if setting != self.rungs[-1].setting:
                self._budget *= 1 - _RATE
        elif setting != self.rungs[0].setting:
            self._budget *= 1 + _RATE * LATE_SHARE
