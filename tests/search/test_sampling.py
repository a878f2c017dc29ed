import pytest
import torch

from depthplug import DepthplugError
from depthplug.search.batch import search_all
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.sampling import drawn, uniform
from tests.helpers import random_shortlist, small_model

CHANCES = torch.tensor([0.1, 0.0, 0.5, 0.15, 0.25])


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [0, 2, 3, 4]),
        ({"sampling_topk": 2}, [2, 4]),
        ({"sampling_topp": 0.8}, [2, 3, 4]),
        ({"sampling_topp": 0.4, "sampling_topk": 9}, [2]),
    ],
)
@pytest.mark.parametrize("varied", [0, 1])
def test_tokens_are_drawn_by_their_chances(options, kept, varied):
    given = [torch.full((20_000, 1), 7)] * 2
    given[varied] = torch.arange(20_000)[:, None]
    options = SearchOptions(beam=1, sampling=True, **options)
    found = drawn(CHANCES.log().expand(20_000, -1), uniform(*given), options)
    expected = torch.zeros(5).index_copy_(
        0, torch.tensor(kept), CHANCES[kept] / CHANCES[kept].sum()
    )
    shares = found.flatten().bincount(minlength=5) / 20_000
    torch.testing.assert_close(shares, expected, atol=0.012, rtol=0)
    assert shares.nonzero().flatten().tolist() == kept


@pytest.mark.parametrize("plan", [{}, {"shortlist": random_shortlist()}])
def test_a_sample_follows_its_seed_alone_and_keeps_the_rules(as_gpu, plan):
    def sampled(model, size, seeds=range(12)):
        options = SearchOptions(beam=1, sampling=True, min_len=4, no_repeat_ngram_size=2)
        found = search_all(
            Plan(model, **plan), [[5, 6, 2]] * 12, options, [9] * 12, size, [7], None, seeds
        )
        return [best.tokens for (best,) in found]

    expected = sampled(model := small_model(), 12)
    assert len({tuple(one) for one in expected}) == 12
    assert sampled(model, 1) == expected == sampled(model, 5, range(11, -1, -1))[::-1]
    assert sampled(as_gpu(model), 3) == expected
    for tokens in expected:
        assert (tokens[0], tokens[-1]) == (7, 2)
        assert 5 <= len(tokens) <= 10
        assert not {1, 3} & set(tokens)


def test_the_likeliest_token_alone_is_greedy_search(translator, sources):
    greedy = list(translator.stream(sources, beam=1))
    found = list(translator.stream(sources, sampling=True, sampling_topk=1))
    assert [one.text for one in found] == [one.text for one in greedy]
    assert [one.score for one in found] == pytest.approx([one.score for one in greedy], abs=1e-4)


def test_equal_lines_and_other_seeds_get_other_samples(translator, sources):
    def sampled(**options):
        return translator.translate(
            sources[:1] * 8, sampling=True, temperature=5, max_len_b=9, **options
        )

    assert sampled() == sampled(seed=1, batch_size=3) != sampled(seed=2)
    assert len(set(sampled())) > 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling": True, "beam": 2}, "draws one output"),
        ({"sampling_topk": 2}, "need --sampling"),
        ({"sampling": True, "sampling_topp": 0}, "--sampling-topp"),
        ({"sampling": True, "draft_depth": 1}, "greedy search alone"),
    ],
)
def test_refusals(translator, options, message):
    with pytest.raises(DepthplugError, match=message):
        translator.translate(["a"], **options)
