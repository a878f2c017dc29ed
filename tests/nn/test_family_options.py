"""The options of published models, in all the paths that an ordinary model takes."""

import pytest
import torch

from depthplug.kernels.packing import pack
from depthplug.nn.relative import bucket
from depthplug.search.batch import search
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from tests.helpers import EOS, family_model, random_batch

PLANS = {
    "fixed": ({}, None, 3),
    "drafted": ({}, Draft(1, 3), 1),
    "exits": ({"exit_policy": "random"}, None, 3),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", PLANS)
@torch.no_grad()
def test_a_search_scores_as_one_pass_over_its_output(name, packed):
    (policy, draft, beam), sources = PLANS[name], random_batch(3).src_tokens
    model, plain = family_model(), family_model()
    if packed:
        pack(model)
    options = SearchOptions(beam=beam, min_len=12)
    found = search([Plan(model, Policy(**policy), draft=draft)], sources, options, [14] * 3)
    for source, (best, *_) in zip(sources, found, strict=True):
        previous, exits = torch.tensor([[EOS, *best.tokens[:-1]]]), torch.tensor([best.exits])
        states = plain.decoder.decode_path(previous, plain.encoder(source[None]), exits)
        scores = plain.decoder.classify_at(states, 3)[0].log_softmax(dim=1)
        totals = scores.gather(1, torch.tensor(best.tokens)[:, None]).cumsum(dim=0)
        assert best.totals == pytest.approx(totals[:, 0].tolist(), abs=1e-3)
    assert not (packed and model.decoder.programs.refusals)


@pytest.mark.parametrize(("count", "reach"), [(32, 128), (16, 128), (8, 12), (4, 12)])
def test_buckets_are_those_of_transformers(count, reach):
    t5 = pytest.importorskip("transformers.models.t5.modeling_t5").T5Attention
    expected = t5._relative_position_bucket(-torch.arange(300), False, count, reach)
    assert [bucket(one, count, reach) for one in range(300)] == expected.tolist()
