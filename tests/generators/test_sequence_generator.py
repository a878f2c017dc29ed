"""Our search against fairseq's, on the same weights."""

from argparse import Namespace
from itertools import product

import pytest
import torch
from fairseq.tasks import FairseqTask
from hypothesis import given
from hypothesis import strategies as st

from depthplug import DepthplugError
from depthplug.generators.choice import own_generator
from depthplug.generators.sequence_generator import DepthSequenceGenerator
from depthplug.nn.projection import Projection
from depthplug.search.batch import search
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from tests.helpers import (
    UNK,
    as_sample,
    assert_same_hypotheses,
    logits,
    model_pair,
    random_batch,
    record_rows,
    small_model,
    stock_cell,
)


def stock_generator(models, flags):
    task = Namespace(target_dictionary=models[0].decoder.dictionary)
    return FairseqTask.build_generator(task, models, flags)


def check_against_fairseq(stock, ours, sample, prefix=None, **flags):
    flags = Namespace(**{"max_len_b": 12, "unkpen": 0.0, **flags})
    if getattr(flags, "unnormalized", False):
        flags.lenpen = 1.0
    for model in ours:
        model.prepare_for_inference_()
    generator = own_generator([*map(Plan, ours)], flags)
    assert isinstance(generator, DepthSequenceGenerator)
    found = generator.generate(ours, sample, prefix_tokens=prefix)
    expected = stock_generator(stock, flags).generate(stock, sample, prefix_tokens=prefix)
    assert_same_hypotheses(found, expected)
    return found


@given(
    seed=st.integers(0, 20),
    types=st.sampled_from([20, 40, 1500]),
    flags=st.fixed_dictionaries(
        {"beam": st.integers(1, 6)},
        optional={
            "lenpen": st.sampled_from([0.0, 0.6, 2.0]),
            "unkpen": st.sampled_from([-3.0, 5.0, float("inf")]),
            "min_len": st.integers(0, 4),
            "max_len_a": st.sampled_from([0.5, 1.2]),
            "max_len_b": st.integers(4, 30),
            "no_repeat_ngram_size": st.integers(2, 3),
            "temperature": st.sampled_from([0.7, 2.0]),
            "unnormalized": st.booleans(),
        },
    ),
)
def test_search_flags_give_fairseqs_nbest_lists_and_scores(seed, types, flags):
    stock, ours = model_pair(types, seed)
    check_against_fairseq([stock], [ours], as_sample(random_batch(4, types, seed)), **flags)


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize("size", [1, 2, 5, 9])
def test_prefixes_even_those_that_hold_a_whole_target(beam, size):
    (stock, ours), batch = model_pair(), random_batch(6)
    check_against_fairseq([stock], [ours], as_sample(batch), batch.target[:, :size], beam=beam)


def test_ensembles():
    stock, ours = zip(model_pair(seed=1), model_pair(seed=2, decoder_layers=1), strict=True)
    check_against_fairseq(list(stock), list(ours), as_sample(random_batch()), temperature=1.5)


@pytest.mark.parametrize("pre_norm", [True, False])
def test_every_cell_is_a_stock_model_of_its_first_layers(pre_norm):
    norms = {"encoder_normalize_before": pre_norm, "decoder_normalize_before": pre_norm}
    model, batch = small_model(**norms), random_batch(3)
    for n, m in product([1, 2, 3], repeat=2):
        stock, cell = stock_cell(model, n, m, **norms), model.at_depth(n, m)
        torch.testing.assert_close(logits(cell, batch), logits(stock, batch), atol=1e-4, rtol=1e-4)
        check_against_fairseq([stock], [cell], as_sample(batch), beam=3)


def test_higher_layers_and_their_source_projections_never_run(monkeypatch):
    model, used = small_model(), []
    project = Projection.__call__
    monkeypatch.setattr(Projection, "__call__", lambda p, x: used.append(p) or project(p, x))
    encoder, decoder = record_rows(model.encoder.layers), record_rows(model.decoder.layers)
    search(
        [Plan(model.at_depth(1, 2))], random_batch().src_tokens, SearchOptions(min_len=4), [6] * 5
    )
    assert encoder == [[5], [], []]
    assert len(decoder[0]) == len(decoder[1]) >= 5
    assert decoder[2] == []
    counts = [used.count(layer.encoder_attn.project_pairs) for layer in model.decoder.layers]
    assert counts == [1, 1, 0]


def test_finished_sentences_leave_and_each_keeps_its_own_limit():
    model, tokens, limits = small_model(), random_batch().src_tokens, [2, 9, 4, 2, 6]
    options = SearchOptions(beam=3, min_len=2)
    alone = [
        search([Plan(model)], row[None], options, [n])[0]
        for row, n in zip(tokens, limits, strict=True)
    ]
    (rows,) = record_rows(model.decoder.layers[:1])
    together = search([Plan(model)], tokens, options, limits)
    assert [[one.tokens for one in best] for best in together] == [
        [one.tokens for one in best] for best in alone
    ]
    steps = [max(len(one.tokens) for one in best) for best in together]
    assert rows == [sum(step < count for count in steps) for step in range(max(steps))]
    assert len(set(steps)) > 1


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_ngram_repeats(size):
    def repeats(**flags):
        options = SearchOptions(min_len=20, **flags)
        found = search([Plan(small_model())], random_batch().src_tokens, options, [20] * 5)
        ngrams = [
            list(zip(*(one.tokens[i:] for i in range(size)), strict=False))
            for best in found
            for one in best
        ]
        return any(len(set(row)) < len(row) for row in ngrams)

    assert repeats()
    assert not repeats(no_repeat_ngram_size=size)


def test_an_infinite_penalty_forbids_the_unknown_token():
    def unknowns(penalty):
        options = SearchOptions(unkpen=penalty)
        found = search([Plan(small_model())], random_batch().src_tokens, options, [8] * 5)
        return sum(one.tokens.count(UNK) for best in found for one in best)

    assert unknowns(-5) > unknowns(float("inf")) == 0


def test_a_beam_wider_than_the_vocabulary_gives_distinct_outputs():
    tokens = random_batch(2, types=6).src_tokens
    for best in search([Plan(small_model(types=6))], tokens, SearchOptions(beam=20), [3, 3]):
        assert len({tuple(one.tokens) for one in best}) == len(best) > 6


def test_a_model_that_gives_nan_is_reported():
    model = small_model()
    model.decoder.layer_norm.bias.data[0] = torch.nan
    with pytest.raises(DepthplugError, match="NaN"):
        search([Plan(model)], random_batch().src_tokens, SearchOptions(), [5] * 5)


@pytest.mark.parametrize(
    "flags",
    [
        {"sampling": True, "sampling_topk": 5},
        {"diverse_beam_groups": 2},
        {"diversity_rate": 0.5},
        {"match_source_len": True},
    ],
)
def test_fairseqs_own_searches_drive_a_cell(flags):
    model, flags = small_model(), Namespace(beam=4, max_len_b=10, **flags)
    assert own_generator([Plan(model)], flags) is None
    found = []
    for cell in model.at_depth(2, 1), stock_cell(model, 2, 1):
        torch.manual_seed(1)
        found.append(stock_generator([cell], flags).generate([cell], as_sample(random_batch())))
    assert_same_hypotheses(*found)
