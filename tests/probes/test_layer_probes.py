"""Each probe against a model whose weights were changed by hand."""

import copy

import pytest
import torch
import torch.nn.functional as F

from depthplug.evaluation.teacher_forcing import Forced
from depthplug.nn.residuals import RESIDUALS
from depthplug.probes.layer_probes import LayerProbes, angular_distances, late_share
from depthplug.probes.stack_run import StackRun
from tests.helpers import PAD, as_sample, design_model, logits, random_batch

ALL = "angles", "causal", "permutation", "pruning", "lens", "routes", "norms"
STACKS = pytest.mark.parametrize("stack", ["encoder", "decoder"])
BATCH = random_batch(4)
TARGETS = BATCH.target[BATCH.target.ne(PAD)]


def forced(rows=slice(None)):
    inputs = as_sample(BATCH)["net_input"]
    return Forced({key: one[rows] for key, one in inputs.items()}, BATCH.target[rows])


def probe(model, stack, batches=None):
    probes = LayerProbes(model, stack, ALL)
    for batch in batches or [forced()]:
        probes.add(batch)
    return probes.result()


def loss(model):
    return F.cross_entropy(logits(model, BATCH), TARGETS).item()


def silenced(model, stack, index):
    model = copy.deepcopy(model)
    for name, weight in model.stacks[stack].layers[index].state_dict().items():
        if "out_proj" in name or "fc2" in name:
            weight.zero_()
    return model


def test_angles_and_shares():
    found = angular_distances(torch.tensor([[[1.0, 0], [1, 1]]]))
    assert found.flatten().tolist() == pytest.approx([0, 0.25, 0.25, 0], abs=1e-7)
    scores = [[None, 9, 9, 9], [None, None, 0.5, 0.4], [None, None, None, 0.45], [None] * 4]
    assert late_share(scores, 0.45) == pytest.approx(1 / 3)
    assert late_share([[None]], 0.45) is None


@STACKS
def test_a_silent_layer_and_two_equal_ones(stack):
    model = design_model("pre").double()
    quiet = silenced(model, stack, 0)
    layers = quiet.stacks[stack].layers
    layers[2].load_state_dict(layers[1].state_dict())
    found = probe(quiet, stack)
    zeros = (
        found["pruning_loss"][0],
        *found["causal_score"][0][1:],
        found["permutation_score"][1][2],
    )
    assert zeros == pytest.approx([0] * 4, abs=1e-9)
    assert found["causal_score"][1][2] > 0.01
    assert found["angular_distance"][0][1] < 1e-6 < found["angular_distance"][1][2]

    expected = [loss(silenced(model, stack, index)) - loss(model) for index in range(3)]
    assert probe(model, stack)["pruning_loss"] == pytest.approx(expected)


@torch.no_grad()
def test_the_causal_score_and_the_norms():
    model, real = design_model("pre").double(), BATCH.src_tokens.ne(PAD)

    def states(model):
        model = copy.deepcopy(model)
        model.encoder.layer_norm = torch.nn.Identity()
        return [one.states[real] for one in model.encoder.encode(BATCH.src_tokens, [1, 2, 3])]

    found, z, other = probe(model, "encoder"), states(model), states(silenced(model, "encoder", 0))
    update = z[2] - z[1]
    expected = ((other[2] - other[1] - update).norm(dim=1) / update.norm(dim=1)).mean().item()
    assert found["causal_score"][0][2] == pytest.approx(expected, rel=1e-5)
    assert found["stream_norm"][1:] == pytest.approx(
        [one.norm(dim=1).mean().item() for one in z], rel=1e-5
    )


@STACKS
@pytest.mark.parametrize("design", RESIDUALS)
@torch.no_grad()
def test_the_lens_and_a_swap_of_any_design_in_any_batches(design, stack):
    model = design_model(design).double()
    found = probe(model, stack, [forced(slice(1)), forced(slice(1, None))])
    shallow = model.at_depth(*((2, None) if stack == "encoder" else (None, 2)))
    final, early = (logits(one, BATCH).log_softmax(dim=1) for one in (model, shallow))
    tops = zip(final.topk(5).indices.tolist(), early.topk(5).indices.tolist(), strict=True)
    assert [found["lens"][key][1] for key in ("loss", "kl", "top5")] == pytest.approx(
        [
            loss(shallow),
            F.kl_div(early, final, log_target=True, reduction="batchmean").item(),
            sum(len({*a} & {*b}) for a, b in tops) / 5 / len(final),
        ],
        rel=1e-4,
    )

    other = copy.deepcopy(model)
    own = other.stacks[stack]
    parts, count = own.residual.parts, own.residual.config.sublayers
    pairs = [(own.layers[0], own.layers[2]), *zip(parts[:count], parts[2 * count :], strict=True)]
    for one, two in (pair for pair in pairs if type(pair[0]) is type(pair[1])):
        weights = copy.deepcopy(one.state_dict())
        one.load_state_dict(two.state_dict())
        two.load_state_dict(weights)
        if design == "lns" and not weights:
            one.factor, two.factor = two.factor, one.factor
    expected = abs(loss(other) / loss(model) - 1)
    assert found["permutation_score"][0][2] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("design", ["pre", "hc", "mhc", "attnres", "block-attnres"])
@torch.no_grad()
def test_depth_weights_rebuild_each_input_from_the_outputs(design):
    model, tokens = design_model(design).double(), torch.tensor([[7]])
    encoder, outputs, inputs = model.encoder, [], []
    for site in (one for layer in encoder.layers for one in layer.sites):
        site.norm.register_forward_pre_hook(lambda _, args: inputs.append(args[0].flatten()))
    for one in encoder.dropout, *(layer.dropout for layer in encoder.layers):
        one.register_forward_hook(lambda *args: outputs.append(args[2].flatten()))
    encoder.layer_norm.register_forward_pre_hook(lambda _, args: inputs.append(args[0].flatten()))
    encoder(tokens)
    expected, written = torch.stack(inputs), torch.stack(outputs)
    batch = Forced({"src_tokens": tokens, "prev_output_tokens": tokens}, tokens)
    found = probe(model, "encoder", [batch])
    rebuilt = torch.tensor(found["depth_weights"]).double() @ written
    torch.testing.assert_close(rebuilt, expected, atol=1e-4, rtol=1e-4)
    assert ("effective_rank" in found) == design.endswith("hc")


def test_initial_maps_have_full_rank():
    found = probe(design_model("hc", routed=False), "decoder")
    assert found["effective_rank"] == pytest.approx([4] * 9)


@torch.no_grad()
def test_skipping_gives_zero_slots_and_the_newest_source():
    run = StackRun(design_model("moda"), "decoder", forced())
    below = run.above(run.start, 0)[0]
    skipped = run.skip(below, 1)
    assert [bool(one.any()) for one in skipped] == [True, True, True, False, False]

    run = StackRun(design_model("attnres"), "decoder", forced())
    below = run.above(run.start, 0)[0]
    assert torch.equal(run.state(run.skip(below, 1), 2), below[-2][BATCH.target.ne(PAD)])

    run = StackRun(design_model("block-attnres", residual_block=6), "decoder", forced())
    first, second, _ = run.above(run.start, 0)
    assert torch.equal(run.state(first, 1), first[-2][BATCH.target.ne(PAD)])
    assert not torch.allclose(run.state(second, 2), second[-2][BATCH.target.ne(PAD)])


@pytest.mark.parametrize("design", ["pre", "hc", "attnres", "moda"])
def test_a_gated_stack_is_probed_at_its_selected_layers(design):
    model = design_model(design, decoder_layers=4, latent_layers="decoder").double()
    model.decoder.gates.weight.data = torch.tensor([[1.0, -1, 1, -1]])
    found = probe(model, "decoder")
    assert (found["layers"], len(found["pruning_loss"])) == ([1, 3], 2)
    assert found["loss"] == pytest.approx(loss(model))
    if design != "moda":
        assert [one != 0 for one in found["depth_weights"][-1][1::3]] == [True, False, True, False]
