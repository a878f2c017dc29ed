import random

import pytest

from depthplug.serving.following import Follower
from depthplug.serving.frontier import Rung, Setting

RUNGS = [Rung(Setting(6, 6, 8 - place), 0.8**place) for place in range(8)]


@pytest.mark.parametrize("guess", [0.005, 0.2])
def test_it_learns_to_hold_the_target_from_a_wrong_guess(guess):
    draw, follower, costs = random.Random(1), Follower(RUNGS, 1.0, guess), dict(RUNGS)
    found = []
    for _ in range(6000):
        load = draw.randint(15, 25)
        setting = follower.choose(load)
        found.append(seconds := 0.05 * costs[setting] * (load + 4) * draw.lognormvariate(0, 0.4))
        follower.learn(setting, seconds)
    assert 0.01 < sum(one > 1 for one in found[3000:]) / 3000 < 0.05


def test_neither_end_winds_the_budget_up():
    follower, fresh = Follower(RUNGS, 1.0, 0.1), Follower(RUNGS, 1.0, 0.1)
    for load, seconds in (1, 0.1), (1000, 9.0):
        for _ in range(1000):
            follower.learn(follower.choose(load), seconds)
        assert follower._budget == fresh._budget
