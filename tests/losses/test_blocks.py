import pytest
import torch
import torch.nn.functional as F

from depthplug.losses.blocks import best_copies, block_losses, likely_types
from tests.helpers import DEVICES, block_model, gradients, logits, random_batch


@pytest.mark.parametrize("changes", [{}, {"classifier_bias": True, "relative_buckets": 8}])
def test_over_all_types_it_is_each_depths_divergence(changes):
    model, batch = block_model(**changes).double(), random_batch()
    model.freeze_all_but("blocks")
    found = block_losses(*model.parts, batch, 40)
    teacher = logits(model, batch).log_softmax(dim=1)
    students = [logits(model.at_depth(None, one), batch).log_softmax(dim=1) for one in (1, 3)]
    expected = [F.kl_div(one, teacher, reduction="sum", log_target=True) for one in students]
    torch.testing.assert_close(found.divergences, torch.stack(expected))
    assert found.agreements.tolist() == [x.argmax(1).eq(teacher.argmax(1)).sum() for x in students]
    blocks = model.decoder.blocks
    torch.testing.assert_close(*(gradients(blocks, sum(x)) for x in (found.divergences, expected)))


@pytest.mark.parametrize("idle", [1, 2, 3])
def test_a_new_block_leaves_out_the_layer_that_does_nothing(idle):
    model = block_model(decoder_normalize_before=True)
    layer = model.decoder.layers[idle]
    for last in layer.self_attn.out_proj, layer.encoder_attn.out_proj, layer.fc2:
        last.weight.data.zero_(), last.bias.data.zero_()
    assert best_copies(*model.parts, random_batch(), [1, 3], 2) == [0, *sorted({1, 2, 3} - {idle})]


def test_the_likely_types_hold_the_targets_and_the_winners():
    decoder, states, targets = block_model().decoder, torch.randn(4, 16), torch.tensor([5, 6, 7, 8])
    winners = decoder.classify_at(states, 4).argmax(dim=1)
    found = likely_types(decoder, states, targets, 8)
    assert {*targets.tolist(), *winners.tolist()} <= set(found.tolist())
    assert len(found.unique()) == 8


@pytest.mark.parametrize("device", DEVICES)
def test_in_half_precision(device):
    model, batch = block_model().to(device), random_batch()
    batch = type(batch)(*(one.to(device) for one in batch))
    expected = block_losses(*model.parts, batch, 40).divergences
    found = block_losses(*model.half().parts, batch, 40).divergences
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0)
