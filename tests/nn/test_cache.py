import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from depthplug.nn.cache import DecoderCache
from depthplug.nn.residuals import RESIDUALS
from tests.helpers import EOS, design_model, random_batch, small_model


@pytest.mark.parametrize("residual", RESIDUALS)
@settings(max_examples=10)
@given(seed=st.integers(0, 1000), capacity=st.integers(1, 12))
@torch.no_grad()
def test_cached_equals_uncached_when_rows_move_repeat_and_drop(residual, seed, capacity):
    model = design_model(residual).double()
    torch.manual_seed(seed)
    source = model.encoder(random_batch(3).src_tokens)
    cache, history = DecoderCache(capacity), torch.full((3, 1, 1), EOS)
    for _ in range(4):
        sentences, hypotheses, _ = history.shape
        cached = model.decoder.step(history[:, :, -1], source, cache, depth=3)
        repeated = source.select(torch.arange(sentences).repeat_interleave(hypotheses))
        (whole,) = model.decoder.decode(history.flatten(0, 1), repeated, [3])
        torch.testing.assert_close(cached.flatten(0, 1), whole[:, -1])

        kept = torch.randint(sentences, (int(torch.randint(1, 5, ())),))
        parents = torch.randint(hypotheses, (len(kept), int(torch.randint(1, 4, ()))))
        cache.reorder(sentences=kept, parents=parents)
        source, history = source.select(kept), history[kept[:, None], parents]
        history = torch.cat([history, torch.randint(4, 40, (*parents.shape, 1))], dim=2)


@torch.no_grad()
def test_source_keys_are_shared_by_beams_and_storage_is_reused():
    model = small_model()
    source, cache = model.encoder(random_batch(2).src_tokens), DecoderCache(capacity=20)
    addresses = set()
    for _ in range(5):
        model.decoder.step(torch.full((2, 4), 7), source, cache, depth=2)
        cache.reorder(parents=torch.randint(4, (2, 4)))
        addresses.add((cache.layers[0].source.data_ptr(), cache.layers[0].target.data_ptr()))
    assert len(addresses) == 1
    assert len(cache.layers[0].source) == 2
    assert set(cache.layers) == {0, 1}
