import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from depthplug.losses.draws import chances_of, depths_at, draw_for, shuffled

WEIGHTS = st.lists(st.sampled_from([0, 0.1, 1, 3, 50]), min_size=1, max_size=8).filter(any)


def test_a_heavy_depth_is_always_drawn_and_the_others_share_the_rest():
    assert chances_of([1, 0, 3, 20], 2) == [0.25, 0, 0.75, 1]
    assert chances_of([1, 0, 3, 20], 9) == [1, 0, 1, 1]


@given(WEIGHTS, st.integers(1, 9))
def test_a_batch_has_each_depth_as_often_as_its_chance_says(weights, count):
    chances = chances_of(weights, count)
    depths = torch.tensor(depths_at(chances, [(one + 0.3) / 100 for one in range(100)]))
    assert len(depths) == min(count, sum(map(bool, weights)))
    assert (depths[1:] > depths[:-1]).all()
    found = depths.flatten().bincount(minlength=len(weights) + 1)[1:].tolist()
    assert found == pytest.approx([100 * one for one in chances], abs=1)
    assert not any(times for times, weight in zip(found, weights, strict=True) if not weight)


def test_a_sentence_has_the_same_chances_at_any_place_in_the_batch():
    torch.manual_seed(0)
    draws = (draw_for([[0.1], [0.3], [0.6]], 2, 1, 1).depths[0] for _ in range(2000))
    first = torch.tensor([one[shuffled(2, torch.device("cpu"))[0]] for one in draws])
    assert first.bincount()[1:].tolist() == pytest.approx([200, 600, 1200], abs=60)


def test_a_batch_that_holds_every_cell_has_fixed_counts():
    draws = {draw_for([[1 / 36] * 6] * 6, 41, 1, 2) for _ in range(20)}
    assert [torch.tensor(one.depths[0]).bincount().tolist() for one in draws] == [
        [0, 7, 7, 6, 7, 7, 7]
    ]
