import torch
from hypothesis import given
from hypothesis import strategies as st

from depthplug.search.candidates import best_candidates


@given(st.integers(20, 20_000), st.integers(1, 5), st.integers(1, 10), st.integers(0, 99))
def test_the_blockwise_search_equals_a_full_sort(types, hypotheses, count, seed):
    torch.manual_seed(seed)
    scores, totals = torch.randn(3, hypotheses, types).double(), torch.randn(3, hypotheses).double()
    scores[0, :, -3:] += 10  # the best lie in the last, partial block
    scores[1, :, 7:20] += 10  # all of the best lie in one block
    expected = (scores + totals[:, :, None]).flatten(1).topk(count)
    best, parents, tokens = best_candidates(scores, totals, count)
    assert torch.equal(best, expected.values)
    assert torch.equal(parents * types + tokens, expected.indices)
