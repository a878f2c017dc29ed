"""The steps that a GPU takes, on a CPU that stands in for it."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from depthplug.kernels import graphs
from depthplug.nn.decoder import Decoder
from depthplug.nn.residuals import RESIDUALS
from depthplug.search.batch import search, search_all
from depthplug.search.beam import STEPS_PER_WAIT, BeamSearch
from depthplug.search.exit_rules import Confident
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from tests.devices import Waits
from tests.helpers import (
    LLAMA,
    PAD,
    block_model,
    design_model,
    exit_model,
    family_model,
    gated_model,
    own_model,
    random_batch,
    random_shortlist,
    small_model,
)


def outputs(model, tokens, limits, prefixes=None, plan=(), **options):
    found = search([Plan(model, **dict(plan))], tokens, SearchOptions(**options), limits, prefixes)
    return [(one.tokens, pytest.approx(one.totals, abs=1e-4)) for best in found for one in best]


def assert_same(found, expected):
    assert [(tokens, totals.expected) for tokens, totals in found] == expected


@pytest.mark.parametrize(
    "options", [{"beam": 1}, {"beam": 3, "no_repeat_ngram_size": 2, "unkpen": 1}]
)
def test_later_batches_move_into_the_graph_of_their_bucket(as_gpu, options):
    model = small_model()
    batches = [
        (
            random_batch(count, seed=seed).src_tokens,
            [4 + seed + x for x in range(count)],
            [[5 + seed]] * count,
        )
        for seed, count in enumerate([5, 6, 1, 5])
    ]
    expected = [outputs(model, *one, **options) for one in batches]
    fast = as_gpu(model)
    for batch, one in zip(batches, expected, strict=True):
        assert_same(outputs(fast, *batch, **options), one)
    assert len(as_gpu.tapes) == 2


def test_an_output_that_outgrows_its_cache_takes_a_larger_graph(as_gpu):
    model = small_model(decoder_layers=1)
    batches = [(random_batch(2, seed=seed).src_tokens, [40, 35]) for seed in range(2)]
    expected = [outputs(model, *one, beam=2, min_len=34) for one in batches]
    fast = as_gpu(model)
    for batch, one in zip(batches, expected, strict=True):
        assert_same(outputs(fast, *batch, beam=2, min_len=34), one)
    assert len(as_gpu.tapes) == 3  # for up to 16, 32 and 48 positions


@pytest.mark.parametrize("residual", RESIDUALS)
def test_every_design_is_captured(as_gpu, residual):
    model, batch = design_model(residual), (random_batch(2).src_tokens, [4, 4])
    expected = outputs(model, *batch, beam=2)
    assert_same(outputs(as_gpu(model), *batch, beam=2), expected)
    assert len(as_gpu.tapes) == 1


@pytest.mark.parametrize("build", [family_model, partial(own_model, **LLAMA)])
def test_relative_and_rotary_positions_are_captured(as_gpu, build):
    model, batch = build(), (random_batch(2).src_tokens, [9, 9])
    expected = outputs(model, *batch, beam=2)
    assert_same(outputs(as_gpu(model), *batch, beam=2), expected)
    assert len(as_gpu.tapes) == 1


def all_outputs(model, beam, **plan):
    """Of more sentences than rows, with their exits."""
    sources = [one[one.ne(PAD)].tolist() for one in random_batch(7).src_tokens]
    limits = [3 + 3 * place for place in range(7)]
    found = search_all(Plan(model, **plan), sources, SearchOptions(beam=beam), limits, 3)
    return [((x.tokens, x.exits), pytest.approx(x.totals, abs=1e-4)) for xs in found for x in xs]


CONFIDENT = {"policy": Policy(exit_policy="confidence", exit_thresholds=0.12)}
LEARNED = {"policy": Policy(exit_policy="learned")}


@pytest.mark.parametrize(
    ("build", "beam", "plan"),
    [
        (small_model, 3, {"shortlist": random_shortlist()}),
        (block_model, 3, {"policy": Policy(decoder_depth=3)}),
        (small_model, 3, CONFIDENT),
        (partial(exit_model, untied=True), 2, {**CONFIDENT, "shortlist": random_shortlist()}),
        (partial(exit_model, "geometric", untied=True), 2, LEARNED),
        *((partial(exit_model, x), 2, LEARNED) for x in ("geometric", "multinomial", "sequence")),
        *((partial(design_model, x), 2, CONFIDENT) for x in ("hc", "attnres", "moda")),
        (small_model, 1, {"draft": Draft(2, 3)}),
        (block_model, 1, {"draft": Draft(3, 4), "shortlist": random_shortlist()}),
    ],
)
def test_every_way_to_decode_is_captured_with_refills(as_gpu, monkeypatch, build, beam, plan):
    expected, fast = all_outputs(model := build(), beam, **plan), as_gpu(model)
    assert_same(all_outputs(fast, beam, **plan), expected)
    monkeypatch.setattr(Decoder, "step_context", None)  # From now on, only graphs can run it.
    assert_same(all_outputs(fast, beam, **plan), expected)


def test_the_operations_of_a_step(as_gpu):
    def memories(tensors):
        return {x.untyped_storage().data_ptr() for x in tree_leaves(tensors) if torch.is_tensor(x)}

    def count(layers):
        outputs(as_gpu(small_model(decoder_layers=layers)), random_batch(1).src_tokens, [2], beam=4)
        return sum(  # A view is no work.
            function._schema.is_mutable or bool(memories(result) - memories(given))
            for function, *given, result in as_gpu.tapes[-1].calls
        )

    assert count(6) <= 160
    assert count(6) - count(5) <= 16


def test_a_rule_from_outside_is_not_captured(as_gpu):
    class Own(Plan):
        def rule(self, source):
            return Confident(3, (0.12, 0.12))

    plan = Own(as_gpu(small_model()), **CONFIDENT)
    assert search([plan], random_batch(2).src_tokens, SearchOptions(beam=2), [4, 4])
    assert not as_gpu.tapes


def test_no_graph_serves_another_depth_pair_or_rule(as_gpu):
    model, batch = gated_model([[3.0, 2, 1], [3, 2, 1]]), (random_batch(2).src_tokens, [4, 4])
    ways = [("en-de", 3, 1), ("en-de", 2, 1), ("en-fr", 2, 1), ("en-fr", 2, 4)]

    def run(model):
        return [
            outputs(model.for_pair(a).at_depth(3, b), *batch, beam=2, min_len=c) for a, b, c in ways
        ]

    for expected, found in zip(run(model), run(as_gpu(model)), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize(
    ("plan", "per_step"),
    [
        ({}, 1 / STEPS_PER_WAIT),
        ({"shortlist": random_shortlist()}, 1 / STEPS_PER_WAIT),
        ({"policy": Policy(exit_policy="confidence", exit_thresholds=0.99)}, 1 / STEPS_PER_WAIT),
        ({"policy": Policy(exit_policy="random")}, 1 / STEPS_PER_WAIT),
    ],
)
@pytest.mark.parametrize("beam", [1, 4])
def test_the_waits_for_the_device(as_gpu, plan, per_step, beam):
    model, tokens, counts = as_gpu(small_model()), random_batch(3).src_tokens, []
    for steps in 4, 12:
        with Waits() as waits:
            outputs(model, tokens, [steps - 1] * 3, plan=plan, beam=beam, min_len=steps - 1)
        counts.append(waits.count)
    assert counts[1] - counts[0] == 8 * per_step


def test_attention_gets_no_mask_where_it_needs_none(monkeypatch):
    model, masks, attend = small_model(), [], F.scaled_dot_product_attention
    monkeypatch.setattr(
        F, "scaled_dot_product_attention", lambda *x: masks.append(x[3]) or attend(*x)
    )
    outputs(model, torch.tensor([[5, 6, 2], [7, 8, 2]]), [5, 5], beam=1)
    assert set(masks) == {None}


@pytest.mark.parametrize("beam", [1, 3])
def test_the_step_compiles_as_one_graph(as_gpu, monkeypatch, beam):
    model, batch, compiled = (
        small_model(decoder_layers=2),
        (random_batch(3).src_tokens, [6] * 3),
        [],
    )
    expected, fast = outputs(model, *batch, beam=beam), as_gpu(model)

    def backend(graph, _):
        compiled.append(graph)
        return graph.forward

    def capture(_, step, device):
        assert step.__func__ is BeamSearch._advance_all
        (whole := torch.compile(step, fullgraph=True, backend=backend))()
        return whole

    torch.compiler.reset()
    monkeypatch.setattr(graphs.Graphs, "_capture", capture)
    assert_same(outputs(fast, *batch, beam=beam), expected)
    assert len(compiled) == 1
