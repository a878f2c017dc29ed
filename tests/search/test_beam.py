"""The search against a naive one, which has no cache, no batch and no tensors of candidates."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from depthplug.search.batch import search
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from tests.helpers import EOS, PAD, UNK, random_batch, small_model


@torch.no_grad()
def naive_search(model, source, limit, options):
    beam, ended = [(0.0, [EOS])], []
    while beam and len(ended) < options.beam:
        candidates = []
        for total, tokens in beam:
            scores = model(source[None], None, torch.tensor([tokens]))[0][0, -1].log_softmax(dim=0)
            length = len(tokens) - 1
            candidates += [
                (total + score, [*tokens, token])
                for token, score in enumerate(scores.tolist())
                if token not in (PAD, UNK)
                and (length >= options.min_len if token == EOS else length < limit)
            ]
        candidates.sort(reverse=True)
        ended += [one for one in candidates[: options.beam] if one[1][-1] == EOS]
        beam = [one for one in candidates if one[1][-1] != EOS][: options.beam]
    found = [(total / (len(one) - 1) ** options.lenpen, one[1:]) for total, one in ended]
    return sorted(found[: options.beam], reverse=True)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 99),
    beam=st.integers(1, 4),
    lenpen=st.sampled_from([0.0, 1.0, 2.0]),
    min_len=st.integers(0, 2),
    limits=st.lists(st.integers(2, 6), min_size=1, max_size=3),
)
def test_each_sentence_gets_the_naive_searchs_outputs(seed, beam, lenpen, min_len, limits):
    model = small_model(types=12, seed=seed, encoder_layers=1, decoder_layers=2).double()
    sources = random_batch(len(limits), 12, seed).src_tokens
    options = SearchOptions(beam=beam, lenpen=lenpen, min_len=min_len)
    ours = search([Plan(model)], sources, options, limits)
    for source, limit, found in zip(sources, limits, ours, strict=True):
        scores, tokens = zip(
            *naive_search(model, source[source != PAD], limit, options), strict=True
        )
        assert [one.tokens for one in found] == list(tokens)
        assert [one.score for one in found] == pytest.approx(scores, abs=1e-4)
