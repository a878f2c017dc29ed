"""Drafting must give greedy search's output, whatever the draft guesses."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from depthplug.search import drafting
from depthplug.search.batch import search
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from tests.helpers import exit_model, gated_model, random_batch, random_shortlist, record_rows


@pytest.fixture(autouse=True)
def never_in_doubt(monkeypatch):
    """Random weights are sure of nothing, so each round would have one guess."""
    monkeypatch.setattr(drafting, "LEAST_CHANCE", 0)


def assert_same(found, expected):
    for (ours,), (theirs,) in zip(found, expected, strict=True):
        assert (ours.tokens, ours.exits) == (theirs.tokens, theirs.exits)
        assert ours.totals == pytest.approx(theirs.totals, abs=1e-4)


def agreeable(strength, **changes):
    """A model whose upper layers change only so much. At 0 every guess is right."""
    model = exit_model(**changes).double()
    with torch.no_grad():
        for layer in model.decoder.layers[1:]:
            for linear in layer.self_attn.out_proj, layer.encoder_attn.out_proj, layer.fc2:
                linear.weight *= strength
                linear.bias *= strength
    return model


@settings(max_examples=60)
@given(
    seed=st.integers(0, 1000),
    sentences=st.integers(1, 5),
    strength=st.sampled_from([0.0, 0.4, 1.0]),
    draft=st.builds(Draft, st.integers(1, 2), st.integers(1, 5)),
    changes=st.sampled_from([{}, {"untied": True}, {"decoder_normalize_before": False}]),
    options=st.builds(
        SearchOptions,
        beam=st.just(1),
        min_len=st.sampled_from([1, 4]),
        no_repeat_ngram_size=st.sampled_from([0, 2]),
        unkpen=st.sampled_from([0.0, 9.0]),
        temperature=st.sampled_from([1.0, 0.5]),
    ),
    prefixed=st.booleans(),
    listed=st.booleans(),
    least=st.sampled_from([0, 0.003, 0.03, 0.2]),
)
def test_the_output_is_greedy(
    seed, sentences, strength, draft, changes, options, prefixed, listed, least
):
    drafting.LEAST_CHANCE = least
    model = agreeable(strength, seed=seed, **changes)
    tokens, shortlist = random_batch(sentences, seed=seed).src_tokens, random_shortlist(seed=seed)
    limits = [5 + 4 * row for row in range(sentences)]
    prefixes = [list(range(7, 7 + row % 3)) for row in range(1, sentences + 1)]
    plain, drafted = (
        search([plan], tokens, options, limits, prefixes if prefixed else None)
        for one in (None, draft)
        for plan in [Plan(model, draft=one, shortlist=shortlist if listed else None)]
    )
    assert_same(drafted, plain)


@pytest.mark.parametrize(("least", "rounds"), [(0, 3), (2, 6)])
def test_right_guesses_spare_the_upper_layers_and_the_lower_ones_run_once(least, rounds):
    drafting.LEAST_CHANCE = least  # A draft in doubt stops after one guess.
    model, tokens = agreeable(0.0), random_batch(1).src_tokens
    with torch.no_grad():  # It never stops.
        model.decoder.output_projection.weight[:4] = 0
    calls = record_rows(model.decoder.layers)
    ((found,),) = search([Plan(model, draft=Draft(1, 3))], tokens, SearchOptions(beam=1), [11])
    assert len(found.tokens) == 12
    assert list(map(len, calls)) == [12, rounds, rounds]
    assert found.drafts == (12 - rounds, 12 - rounds)


def test_each_sentence_accepts_its_own_number_of_tokens():
    model, tokens = agreeable(0.4), random_batch(8).src_tokens
    plan, options = Plan(model, draft=Draft(1, 4)), SearchOptions(beam=1)
    together = search([plan], tokens, options, [12] * 8)
    alone = [search([plan], row[None], options, [12])[0] for row in tokens]
    assert_same(together, alone)
    counts = [best[0].drafts for best in together]
    assert counts == [best[0].drafts for best in alone]
    assert len({right / checked for right, checked in counts}) > 1


def test_a_draft_may_reach_past_the_last_position():
    model, tokens = agreeable(0.4, max_target_positions=6), random_batch(4).src_tokens
    plans = Plan(model, draft=Draft(1, 9)), Plan(model)
    options = SearchOptions(beam=1, min_len=5)
    assert_same(*(search([plan], tokens, options, [5] * 4) for plan in plans))


def test_tensors_take_their_device_from_the_inputs():
    model, tokens = agreeable(0.4), random_batch().src_tokens
    plan = Plan(model, draft=Draft(1), shortlist=random_shortlist())
    expected = search([plan], tokens, SearchOptions(beam=1), [9] * 5)
    with torch.device("meta"):
        assert search([plan], tokens, SearchOptions(beam=1), [9] * 5) == expected


@pytest.mark.parametrize("logits", [(1.0, 2, 3), (1.0, 3, 2), (3.0, 1, 2)])
@pytest.mark.parametrize("depth", [1, 2])
def test_gates_may_give_the_draft_any_of_the_layers(logits, depth):
    model, tokens = gated_model([logits]).double(), random_batch(3).src_tokens
    expected, found = (
        search([Plan(model, draft=draft)], tokens, SearchOptions(beam=1), [9] * 3)
        for draft in (None, Draft(depth))
    )
    assert_same(found, expected)
