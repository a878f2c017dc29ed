import pytest
import torch
import torch.nn.functional as F

from depthplug.losses.blocks import block_losses, likely_types
from tests.helpers import DEVICES, block_model, gradients, logits, random_batch


@pytest.mark.parametrize(
    ("changes", "cells"),
    [
        ({}, [(3, 1), (3, 3)]),
        ({"classifier_bias": True, "relative_buckets": 8}, [(3, 1), (3, 3)]),
        ({"encoder_blocks": "2", "exit_block_ffn_dim": 5}, [(2, 1), (3, 3)]),
        ({"encoder_blocks": "1,2", "depths": "3", "relative_buckets": 8}, [(1, 3), (2, 3)]),
    ],
)
def test_over_all_types_it_is_each_cells_divergence(changes, cells):
    model, batch = block_model(**changes).double(), random_batch()
    model.freeze_all_but("blocks")
    found, views = block_losses(*model.parts, batch, 40), [model.at_depth(*one) for one in cells]
    teacher, *students = (logits(one, batch).log_softmax(dim=1) for one in (model, *views))
    expected = [F.kl_div(one, teacher, reduction="sum", log_target=True) for one in students]
    torch.testing.assert_close(found.divergences, torch.stack(expected))
    assert found.agreements.tolist() == [x.argmax(1).eq(teacher.argmax(1)).sum() for x in students]
    targets = batch.target[batch.target.ne(1)]
    nll = [F.nll_loss(one, targets, reduction="sum") for one in students]
    torch.testing.assert_close(found.nll, torch.stack(nll))

    def exits(view):
        source = view.encoder(batch.src_tokens)
        states = view.decoder.decode_top(batch.prev_output_tokens, source)
        return source.states[batch.src_tokens.ne(1)], states[batch.target.ne(1)]

    distances = [
        len(teacher) * sum((x - y).square().sum() / y.square().sum() for x, y in pairs)
        for pairs in (zip(exits(one), exits(model), strict=True) for one in views)
    ]
    torch.testing.assert_close(found.distances, torch.stack(distances))
    blocks = torch.nn.ModuleList(one.blocks for one in model.parts)
    totals = sum(found.divergences + found.distances), sum(expected + distances)
    torch.testing.assert_close(*(gradients(blocks, one) for one in totals))


def test_the_likely_types_hold_the_targets_and_the_winners():
    decoder, states, targets = block_model().decoder, torch.randn(4, 16), torch.tensor([5, 6, 7, 8])
    winners = decoder.classify_at(states, 4).argmax(dim=1)
    found = likely_types(decoder, states, targets, 8)
    assert {*targets.tolist(), *winners.tolist()} <= set(found.tolist())
    assert len(found.unique()) == 8


@pytest.mark.parametrize("device", DEVICES)
def test_in_half_precision(device):
    model, batch = block_model(encoder_blocks="2").to(device), random_batch()
    batch = type(batch)(*(one.to(device) for one in batch))
    expected = block_losses(*model.parts, batch, 40).divergences
    found = block_losses(*model.half().parts, batch, 40).divergences
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0)
