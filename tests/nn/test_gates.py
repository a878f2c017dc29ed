"""Gates, LayerDrop and activation checkpointing: the ways in which a walk changes."""

import pytest
import torch

from depthplug.losses.top import top_cross_entropy
from depthplug.nn.gates import Gates, gumbel_sigmoid, select_layers
from depthplug.search.batch import search
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from tests.helpers import (
    as_sample,
    gated_model,
    gradients,
    logits,
    random_batch,
    record_rows,
    small_model,
)


def gated_states(model, batch, gates):
    gates = torch.tensor([gates], dtype=torch.float32).expand(len(batch.target), -1)
    source = model.encoder.encode_top(batch.src_tokens, gates)
    return model.decoder.decode_top(batch.prev_output_tokens, source, gates)


def without_second_layer(model):
    """A plain two-layer model of its first and third layers."""
    small = small_model(encoder_layers=2, decoder_layers=2)
    weights = {
        name.replace(".layers.2.", ".layers.1."): one
        for name, one in model.state_dict().items()
        if ".layers.1." not in name and ".gates." not in name
    }
    small.load_state_dict(weights)
    return small


def top_loss(model, batch, gates=None):
    inputs = as_sample(batch)["net_input"]
    return top_cross_entropy(model.encoder, model.decoder, inputs, batch.target, gates or {}).total


def test_open_gates_give_the_ungated_model():
    model, batch = gated_model(), random_batch()
    found = model.decoder.output_layer(gated_states(model, batch, [1, 1, 1]))
    torch.testing.assert_close(found, small_model()(**as_sample(batch)["net_input"])[0])


@pytest.mark.parametrize("packed", [False, True])
def test_a_closed_layer_is_no_layer_and_never_runs(packed):
    model, batch = gated_model([[2.0, -1.0, 0.5]]), random_batch()
    small = without_second_layer(model)
    expected = small.decoder.decode_top(batch.prev_output_tokens, small.encoder(batch.src_tokens))
    torch.testing.assert_close(gated_states(model, batch, [1, 0, 1]), expected)

    if packed:
        model.prepare_for_inference_()
    calls = record_rows([*model.encoder.layers, *model.decoder.layers])
    torch.testing.assert_close(logits(model, batch), logits(small, batch))
    found, expected = (
        search([Plan(one)], batch.src_tokens, SearchOptions(beam=3), [8] * 5)
        for one in (model, small)
    )
    assert [best[0].tokens for best in found] == [best[0].tokens for best in expected]
    assert list(map(bool, calls)) == [True, False, True] * 2


@pytest.mark.parametrize(("hard", "value"), [(False, 0.574443), (True, 1)])
def test_a_gate_and_its_gradient(hard, value):
    logit = torch.tensor(1.0, requires_grad=True)
    gate = gumbel_sigmoid(logit, torch.tensor(0.5), 5, hard=hard)
    assert gate.item() == (value if hard else pytest.approx(value, abs=1e-6))
    assert torch.autograd.grad(gate, logit)[0].item() == pytest.approx(0.048892, abs=1e-6)


@pytest.mark.parametrize("temperature", [0.1, 1, 5])
def test_hard_gates_open_as_often_as_the_posterior_says(temperature):
    torch.manual_seed(0)
    gates = Gates(1000, 100, speed=4)
    torch.nn.init.constant_(gates.weight, 0.25)
    drawn = gates.draw(temperature, hard=True)
    assert set(drawn.unique().tolist()) == {0, 1}
    assert drawn.mean().item() == pytest.approx(0.731, abs=0.01)


def test_selection():
    first, second = torch.tensor([[0.9, 0.2, 0.7], [0.5, 0.6, 0.1]]).logit().tolist()
    assert (select_layers(first), select_layers(second)) == ([0, 2], [1])
    assert select_layers(second, 2) == [0, 1]
    assert select_layers([-1, -0.5, -0.5]) == [1]
    assert select_layers([0, 0, 0]) == [0]
    assert select_layers([0, 0, 1], 2) == [0, 2]


def test_a_depth_takes_the_likeliest_layers_at_any_precision():
    model = gated_model([[5.0, -1.0, 5.001]])
    for precision in "fp32", "bf16":
        model.set_precision(precision)
        views = [model.at_depth(None, depth).decoder for depth in (None, 1, 3)]
        assert [[one.index for one in view.route] for view in views] == [[0, 2], [2], [0, 1, 2]]


@pytest.mark.parametrize("gated", [False, True])
def test_checkpointing_keeps_the_gradients_and_stores_less(gated):
    batch, found, stored = random_batch(), [], []
    for flag in False, True:
        build = gated_model if gated else small_model
        model = build(dropout=0.2, attention_dropout=0.2, checkpoint_activations=flag).train()
        torch.manual_seed(1)
        gates = {"decoder": model.decoder.gates.draw(1, hard=True).expand(5, -1)} if gated else {}
        stored.append(0)

        def count(tensor):
            stored[-1] += tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            loss = top_loss(model, batch, gates)
        found.append(gradients(model, loss))
    torch.testing.assert_close(*found)
    assert stored[1] < stored[0] / 4


def test_layerdrop_skips_layers_in_training_alone():
    batch = random_batch()
    model = small_model(encoder_layerdrop=0.5, decoder_layerdrop=0.5)
    torch.testing.assert_close(logits(model, batch), logits(small_model(), batch))
    calls = record_rows([*model.train().encoder.layers, *model.decoder.layers])
    plain, patterns = small_model(), set()
    for seed in range(6):
        torch.manual_seed(seed)
        loss = top_loss(model, batch)
        ran = torch.tensor([[bool(one) for one in calls]]).float().expand(5, -1)
        gates = {"encoder": ran[:, :3], "decoder": ran[:, 3:]}
        torch.testing.assert_close(loss, top_loss(plain, batch, gates))
        torch.autograd.grad(loss, list(model.parameters()))  # It fails for an unused one.
        patterns.add(tuple(ran[0].tolist()))
        for one in calls:
            one.clear()
    assert len(patterns) > 3


def test_the_speed_multiplies_a_step_and_not_the_gradient():
    steps = []
    for speed in 1, 50:
        gates = Gates(1, 3, speed)
        gates.logits.sigmoid().sum().backward()
        assert gates.weight.grad.tolist() == [[0.25] * 3]
        torch.optim.Adam(gates.parameters(), lr=0.01).step()
        steps.append(gates.logits)
    torch.testing.assert_close(steps[1], 50 * steps[0])
