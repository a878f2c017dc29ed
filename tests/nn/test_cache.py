import pytest
import torch

from depthplug.nn.cache import Places, bucket
from depthplug.nn.residuals import RESIDUALS
from tests.helpers import EOS, design_model, family_model, random_batch, small_model


@pytest.mark.parametrize("residual", RESIDUALS)
@torch.no_grad()
def test_cached_equals_uncached_when_rows_move_repeat_and_drop(residual):
    model = design_model(residual).double()
    source = model.encoder(random_batch(3).src_tokens)
    cache, written = model.decoder.cache_of(source, 3), torch.full((3, 1), EOS)
    for position in range(18):
        places = Places(torch.full((len(written), 1), position), position + 1)
        cached = model.decoder.step(written[:, -1:], places, cache)
        torch.testing.assert_close(cached, model.decoder.decode_top(written, source)[:, -1:])
        kept = torch.randint(len(written), (1 + position % 4,))
        cache.select(kept)
        source = source.select(kept)
        written = torch.cat([written[kept], torch.randint(4, 40, (len(kept), 1))], dim=1)


@torch.no_grad()
def test_a_token_is_taken_back_by_a_lower_position():
    model, tokens = family_model().double(), torch.randint(4, 40, (2, 5))
    decoder, source = model.decoder, model.encoder(random_batch(2).src_tokens)
    cache, positions = decoder.cache_of(source, 2), torch.arange(5).expand(2, -1)
    decoder.step(tokens, Places(positions, 5), cache)
    tokens[0, 1:], tokens[1, 3:] = 7, 8
    again = torch.tensor([[1, 2], [3, 4]])
    found = decoder.step(tokens.gather(1, again), Places(again, 5), cache)
    expected = decoder.decode_top(tokens, source).take_along_dim(again[:, :, None], dim=1)
    torch.testing.assert_close(found, expected)


@torch.no_grad()
def test_a_beam_shares_its_source_keys_and_only_the_routes_layers_have_any():
    model = small_model().at_depth(3, 2)
    cache = model.decoder.new_cache(2, beam=4)
    cache.admit([1], model.encoder(random_batch(1).src_tokens))
    cache.reserve(20)
    assert (cache.source.shape, cache.own.shape) == ((2, 2, 16, 32), (2, 2, 4 * 32, 32))


def test_buckets_waste_at_most_a_third():
    assert sorted(set(map(bucket, range(1, 65)))) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]
    assert [bucket(one, 16) for one in (1, 16, 17, 65)] == [16, 16, 32, 96]
