import pytest
import torch

from depthplug.nn.context import Context
from depthplug.nn.dropout import Dropout
from tests.helpers import logits, random_batch, record_rows, small_model


def test_a_depth_per_sentence_equals_separate_passes_and_runs_no_more():
    encoder, tokens = small_model().encoder, random_batch(5).src_tokens
    exits = encoder.encode(tokens, [1, 2, 3])
    calls = record_rows(encoder.layers)
    depths = [3, 1, 1, 3, 2]
    each = encoder.encode_each(tokens, (tuple(depths),))
    expected = torch.stack([exits[depth - 1].states[row] for row, depth in enumerate(depths)])
    torch.testing.assert_close(each.states, expected)
    assert calls == [[5], [3], [2]]


@pytest.mark.parametrize("time", [3, 15, 16, 20])
def test_attention_for_training_equals_the_fused_kernel(time):
    attention = small_model().encoder.layers[0].self_attn
    states, mask = torch.randn(2, time, 16), torch.zeros(2, 1, 1, time)
    mask[0, :, :, 0] = -torch.inf
    with torch.no_grad():
        fused = attention(states, Context(mask), 0)
    torch.testing.assert_close(attention(states, Context(mask), 0), fused)


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.999])
def test_dropout_drops_its_rate_in_every_lane_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = Dropout(rate)(torch.ones(100_001, 4))
    torch.testing.assert_close(
        dropped.eq(0).float().mean(0), torch.full((4,), rate), atol=6e-3, rtol=0
    )
    assert dropped.max() == pytest.approx(1 / (1 - rate), rel=0.01)


def test_dropout_follows_the_seed_and_the_mode():
    states, dropout = torch.randn(3, 7), Dropout(0.5)
    draws = []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        draws.append(dropout(states))
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])
    assert dropout.eval()(states) is states
    assert not Dropout(1.0)(states).any()


@torch.no_grad()
def test_packed_weights_follow_loading_casting_and_training():
    model, other, batch = small_model(seed=0), small_model(seed=1), random_batch()
    unpacked = logits(model, batch)
    model.prepare_for_inference_()
    torch.testing.assert_close(logits(model, batch), unpacked, atol=1e-4, rtol=1e-4)
    model.load_state_dict(other.state_dict())
    torch.testing.assert_close(logits(model.double(), batch), logits(other.double(), batch))
    for one in model, other:
        one.train().decoder.layers[0].self_attn.v_proj.weight.zero_()
    torch.testing.assert_close(logits(model.eval(), batch), logits(other.eval(), batch))
