"""A depth with an exit block is the stock model that is made of its layers."""

from dataclasses import replace

import pytest
import torch
from fairseq.models.transformer import TransformerModel

from depthplug import DepthplugError
from depthplug.formats.cells import plain_cell
from depthplug.nn.blocks import parse_copies, spread
from depthplug.nn.model_config import ModelConfig
from depthplug.nn.traits import Traits
from depthplug.search.batch import search
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from tests.helpers import block_model, logits, random_batch, stock_config, stub_task

RELATIVE = {"relative_buckets": 8, "relative_distance": 10}
NARROW = {"encoder_blocks": "2", "exit_block_ffn_dim": 5}


def stock_of(model, layers):
    config = stock_config(decoder_layers=len(layers))
    stock = TransformerModel.build_model(config, stub_task()).eval()
    weights = model.state_dict()
    for place, layer in enumerate(layers):
        weights.update(layer.state_dict(prefix=f"decoder.layers.{place}."))
    stock.load_state_dict({name: weights[name] for name in stock.state_dict() if name in weights})
    return stock


@pytest.mark.parametrize(("own", "depth", "shared"), [(2, 1, 0), (2, 3, 1), (1, 3, 2), (2, 4, 4)])
def test_a_depth_counts_its_block(own, depth, shared):
    model, batch = block_model(own), random_batch()
    layers = [*model.decoder.layers[:shared], *model.decoder.blocks.at(depth)]
    assert len(layers) == depth
    expected = logits(stock_of(model, layers), batch)
    torch.testing.assert_close(logits(model.at_depth(None, depth), batch), expected)


def test_a_block_starts_from_evenly_spread_layers_or_those_that_are_named():
    def decoder(own, depths="3", width=0):
        options = ModelConfig(exit_blocks=depths, exit_block_layers=own, exit_block_ffn_dim=width)
        return options.stack("decoder")

    assert [spread(3, decoder(own)) for own in (1, 2, 3)] == [[4], [2, 4], [2, 4]]
    assert spread(3, decoder(3, width=8)) == [0, 2, 4]
    assert parse_copies("even", decoder(2, "1,2")) == {1: [0], 2: [3]}
    assert parse_copies("6, 2,4", decoder(2, "2,3")) == {2: [5], 3: [1, 3]}
    for wrong in "6,2", "7,2,4", "a,b,c":
        with pytest.raises(DepthplugError, match="must be 3 layers from 1 to 6"):
            parse_copies(wrong, decoder(2, "2,3"))


@pytest.mark.parametrize("own", [1, 3])
def test_narrow_blocks_in_both_stacks_export_as_a_stock_model(own, translator):
    model = block_model(own, encoder_blocks="2", exit_block_ffn_dim=5).at_depth(2, 3)
    cell, batch = plain_cell(model, translator.vocabulary), random_batch()
    sizes = {f"{x}_{y}" for x in ("encoder", "decoder") for y in ("layers", "ffn_embed_dim")}
    config = stock_config(**{key: cell.options.flags[key] for key in sizes})
    stock = TransformerModel.build_model(config, stub_task()).eval()
    stock.load_state_dict({x: cell.weights[x] for x in stock.state_dict() if x in cell.weights})
    assert (cell.options.decoder_ffn_embed_dim == 5) == (own == 3)
    torch.testing.assert_close(logits(stock, batch), logits(model, batch))


@pytest.mark.parametrize("changes", [{}, RELATIVE, NARROW | RELATIVE])
@pytest.mark.parametrize("packed", [False, True])
def test_its_steps_are_its_whole_pass(changes, packed):
    model, sources = block_model(**changes), random_batch().src_tokens
    shallow = 2 if "encoder_blocks" in changes else None
    plain, policy = block_model(**changes).at_depth(shallow, 3), Policy(decoder_depth=3)
    policy = replace(policy, encoder_depth=shallow)
    if packed:
        model.prepare_for_inference_()
    found = search([Plan(model, policy)], sources, SearchOptions(beam=3), [9] * 5)
    for source, (best, *_) in zip(sources, found, strict=True):
        tokens = torch.tensor([[2, *best.tokens]])
        scores = plain(source[None], None, tokens[:, :-1])[0].log_softmax(dim=2)
        total = scores.gather(2, tokens[:, 1:, None]).sum().item()
        assert best.totals[-1] == pytest.approx(total, abs=1e-3)
        assert set(best.exits) == {3}


@pytest.mark.parametrize("changes", [{}, NARROW | RELATIVE])
@pytest.mark.parametrize(("own", "depth", "sentences"), [(1, 3, 1), (3, 3, 4), (2, 1, 1)])
def test_a_block_drafts_for_full_depth(changes, own, depth, sentences):
    model, sources = block_model(own, **changes), random_batch(sentences).src_tokens
    model.prepare_for_inference_()
    options, limits = SearchOptions(beam=1, min_len=8), [12] * sentences
    plain, drafted = (
        [best for (best,) in search([Plan(model, draft=one)], sources, options, limits)]
        for one in (None, Draft(depth, 3))
    )
    assert [one.tokens for one in drafted] == [one.tokens for one in plain]
    assert all(one.drafts[1] for one in drafted)


def test_what_no_block_has_learned_is_refused():
    model = block_model()
    model.adopt(Traits(only_depths={"encoder": (3,), "decoder": (4,)}))
    with pytest.raises(DepthplugError, match=r"1 or 3 or 4 decoder layers.*depthplug retrofit"):
        Plan(model, Policy(decoder_depth=2))
    with pytest.raises(DepthplugError, match="--draft-depth 2"):
        Plan(model, draft=Draft(2))
    with pytest.raises(DepthplugError, match="only for 3 encoder layers"):
        Plan(model, Policy(encoder_depth=2))
    with pytest.raises(DepthplugError, match="--exit-policy confidence"):
        Plan(model, Policy(exit_policy="confidence"))
    for depths in "4", "0", "2,x":
        with pytest.raises(DepthplugError, match=f"--exit-blocks {depths}: must be"):
            block_model(depths=depths)
    for changes, cause in [
        ({"encoder_blocks": "3"}, "--encoder-blocks 3: must be depths below the encoder's 3"),
        ({"exit_block_ffn_dim": 999}, "--exit-block-ffn-dim 999: must be at most"),
        ({"depths": "none", "own": 1, **NARROW}, "--encoder-blocks 2 needs --exit-blocks"),
    ]:
        with pytest.raises(DepthplugError, match=cause):
            block_model(**changes)
