"""A sentence's outputs are the same whenever it joins the batch, and whatever runs beside it."""

import copy
import random

import pytest
import torch

from depthplug.kernels.packing import pack
from depthplug.search import drafting
from depthplug.search.batch import search, search_all
from depthplug.search.beam import BeamSearch
from depthplug.search.exit_rules import ExitRule
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from tests.helpers import (
    EOS,
    PAD,
    RECURRENT,
    design_model,
    exit_model,
    family_model,
    own_model,
    random_shortlist,
)

WIDE = {"encoder_embed_dim": 32}  # C takes heads of width 16 or more.
LEARNED = {"policy": Policy(exit_policy="learned")}
SURE = {"policy": Policy(exit_policy="confidence", exit_thresholds=0.3)}
LISTED = {"shortlist": random_shortlist()}
CASES = {
    "plain": (lambda: exit_model(**WIDE), {}),
    "as T5": (family_model, {}),
    "shortlist": (lambda: exit_model(**WIDE), LISTED),
    "thoughts": (lambda: own_model(**WIDE, **RECURRENT["thoughts"]), {}),
    "loops": (lambda: own_model(**WIDE, loops=2), {}),
    "moda": (lambda: design_model("moda", **WIDE), SURE),
    "confidence": (lambda: exit_model(untied=True, **WIDE), {**SURE, **LISTED}),
    "geometric": (lambda: exit_model("geometric", untied=True, **WIDE), {**LEARNED, **LISTED}),
    "sequence": (lambda: exit_model("sequence", **WIDE), LEARNED),
    "drafting": (family_model, {"draft": Draft(2, 3), **LISTED}),
}


def sentences(count):
    """Each has its tokens, its limit and its prefix. Some outgrow the cache's first size."""
    draw = random.Random(0)
    for number in range(count):
        tokens = [*draw.choices(range(4, 40), k=20 if number == 6 else draw.randint(1, 7)), EOS]
        yield tokens, 35 if number == 4 else draw.randint(3, 9), [7, 8][: number % 3]


def in_turns(plans, options, given):
    """Through three rows, with each sentence admitted at a random step."""
    running, waiting, found, draw = BeamSearch(plans, options, 3), list(given), {}, random.Random(1)
    overlaps = 0
    while waiting or running.running:
        if waiting and running.free and (not running.running or draw.random() < 0.5):
            (tokens, limit, prefix), overlaps = waiting.pop(0), overlaps + bool(running.running)
            running.admit(torch.tensor([[PAD] * (limit % 2) + tokens]), [limit], [prefix])
        running.step()
        found.update(running.collect())
    return [found[number] for number in range(len(given))], overlaps


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert [(x.tokens, x.exits) for x in ours] == [(x.tokens, x.exits) for x in theirs]
        assert [x.score for x in ours] == pytest.approx([x.score for x in theirs], abs=1e-4)


@pytest.mark.parametrize("way", ["pytorch", "c", "gpu"])
@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_joining_changes_no_output(case, beam, way, as_gpu, monkeypatch):
    monkeypatch.setattr(drafting, "LEAST_CHANCE", 0)
    (build, plan), given = CASES[case], list(sentences(9))
    options = SearchOptions(beam=beam, no_repeat_ngram_size=3 * (beam == 1), min_len=3)
    plan = {name: one for name, one in plan.items() if name != "draft" or beam == 1}
    model = build()
    expected = [
        search([Plan(model, **plan)], torch.tensor([x]), options, [y], [z])[0] for x, y, z in given
    ]
    if way == "c":
        pack(model := copy.deepcopy(model))
    found, overlaps = in_turns(
        [Plan(as_gpu(model) if way == "gpu" else model, **plan)], options, given
    )
    assert overlaps > 3
    assert_same(found, expected)
    assert bool(as_gpu.tapes) == (way == "gpu")


def test_an_ensemble_is_captured_whole(as_gpu):
    models, options, given = [exit_model(), family_model()], SearchOptions(beam=2), [*sentences(4)]
    expected, _ = in_turns([Plan(one) for one in models], options, given)
    assert_same(in_turns([Plan(as_gpu(one)) for one in models], options, given)[0], expected)
    assert as_gpu.tapes


def test_two_searches_at_once_share_no_graph(as_gpu):
    model, options = exit_model(), SearchOptions(beam=2, min_len=5)
    sources = torch.tensor([[[5, 6, EOS]], [[7, 8, EOS]]])
    expected = [search([Plan(model)], one, options, [6])[0] for one in sources]
    plan, found = Plan(as_gpu(model)), [{}, {}]
    searches = [BeamSearch([plan], options, 1) for _ in sources]
    for running, one in zip(searches, sources, strict=True):
        running.admit(one, [6])
    while not all(found):
        for running, own in zip(searches, found, strict=True):
            running.step()
            own.update(running.collect())
    assert_same([one[0] for one in found], expected)


def test_a_users_rule_is_not_joined_unless_it_says_so():
    class Own(Plan):
        def rule(self, source):
            rule = ExitRule(3)
            rule.stays = lambda seen, depth, rows: seen[:, 0] > 0
            return rule

    assert in_turns([Own(exit_model(), **SURE)], SearchOptions(beam=2), [*sentences(5)])[1] == 0


def test_rows_are_refilled_and_long_sources_get_fewer(monkeypatch):
    plan, options, sizes, step = Plan(exit_model()), SearchOptions(beam=2), [], BeamSearch.step
    sources, limits, _ = zip(*sentences(40), *[([5] * 150 + [EOS], 3, ())] * 5, strict=True)
    pairs = zip(sources, limits, strict=True)
    expected = [search([plan], torch.tensor([x]), options, [y])[0] for x, y in pairs]
    monkeypatch.setattr(BeamSearch, "step", lambda one: (sizes.append(one.running), step(one)))
    assert_same(search_all(plan, sources, options, limits, 4), expected)
    assert sizes[0] == 1
    assert sizes.count(4) > len(sizes) / 2
