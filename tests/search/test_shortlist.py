"""Search within each sentence's own list of target types."""

import pytest
import torch

from depthplug.search.batch import search
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from depthplug.search.shortlist import Shortlist
from tests.helpers import EOS, PAD, exit_model, random_batch, random_shortlist

POLICIES = {
    "fixed": Policy(decoder_depth=2),
    "confidence": Policy(exit_policy="confidence", exit_thresholds=0.3),
    "learned": Policy(exit_policy="learned"),
}


def decode(plans, tokens, beam=3, prefixes=None):
    return search(plans, tokens, SearchOptions(beam=beam), [7] * len(tokens), prefixes)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert [(one.tokens, one.exits) for one in ours] == [
            (one.tokens, one.exits) for one in theirs
        ]
        assert [one.score for one in ours] == pytest.approx([one.score for one in theirs], abs=1e-4)


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
@pytest.mark.parametrize("untied", [False, True])
@pytest.mark.parametrize("beam", [1, 3])
def test_a_translation_does_not_depend_on_its_batch(policy, untied, beam):
    model, tokens = exit_model("geometric", untied), random_batch(8).src_tokens
    plan = Plan(model, policy, shortlist=random_shortlist())
    together = decode([plan], tokens, beam)
    assert_same(together, [decode([plan], row[row != PAD][None], beam)[0] for row in tokens])
    assert together != decode([Plan(model, policy)], tokens, beam)


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_a_list_of_all_types_changes_nothing(policy):
    model, tokens = exit_model("geometric"), random_batch().src_tokens
    whole = Shortlist(torch.ones(40, dtype=torch.bool), torch.zeros(40, 1, dtype=torch.int32))
    expected = decode([Plan(model, policy)], tokens)
    assert_same(decode([Plan(model, policy, shortlist=whole)], tokens), expected)


@torch.no_grad()
def test_scores_are_the_models_renormalised_over_the_list():
    model, tokens, shortlist = exit_model(), random_batch().src_tokens, random_shortlist()
    found = decode([Plan(model, shortlist=shortlist)], tokens)
    for row, allowed, (best, *_) in zip(tokens, shortlist.allowed(tokens), found, strict=True):
        assert not allowed.all()
        target = torch.tensor(best.tokens)
        logits = model(row[None], None, torch.tensor([[EOS, *best.tokens[:-1]]]))[0][0]
        scores = logits.masked_fill(~allowed, -torch.inf).log_softmax(dim=1)
        expected = scores.gather(1, target[:, None]).flatten().cumsum(dim=0)
        assert best.totals == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_prefix_outside_the_list_is_written():
    tokens, shortlist = random_batch().src_tokens, random_shortlist()
    prefixes = [(~row).nonzero()[-2:, 0].tolist() for row in shortlist.allowed(tokens)]
    found = decode([Plan(exit_model(), shortlist=shortlist)], tokens, prefixes=prefixes)
    assert [best[0].tokens[:2] for best in found] == prefixes


def test_an_ensemble_of_twins_is_its_member():
    plan, tokens = Plan(exit_model(), shortlist=random_shortlist()), random_batch().src_tokens
    assert_same(decode([plan, plan], tokens), decode([plan], tokens))


@pytest.mark.parametrize("precision", ["int8", "fp16", "bf16"])
@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_narrow_formats_stay_close_on_the_inputs_device(precision, policy):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, tokens = exit_model("geometric").to(device), random_batch(16).src_tokens.to(device)
    plan = Plan(model, policy, shortlist=random_shortlist())
    expected = decode([plan], tokens)
    with torch.device("meta"):
        model.set_precision(precision)
        model.prepare_for_inference_()
        found = decode([plan], tokens)
    pairs = zip(found, expected, strict=True)
    differences = torch.tensor([ours[0].score - theirs[0].score for ours, theirs in pairs])
    assert 0 < differences.abs().median() < 0.05
