"""Every residual design, in both stacks. The numbers are worked by hand from the formulae."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from depthplug import DepthplugError
from depthplug.losses.adaptive import AdaptiveLoss
from depthplug.losses.cell_weights import parse_cell_weights
from depthplug.losses.nxm import NxMLoss
from depthplug.nn.config import StackConfig
from depthplug.nn.dropout import Dropout
from depthplug.nn.heads import Heads
from depthplug.nn.keys import Keys
from depthplug.nn.ops import ops
from depthplug.nn.residuals import RESIDUALS, Site
from depthplug.nn.residuals.attnres import Mix
from depthplug.nn.residuals.streams import effective_rank
from depthplug.nn.rms import inverse_rms, rms_times
from depthplug.search.batch import search
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from tests.helpers import (
    EOS,
    PAD,
    assert_same_loss,
    design_model,
    fixed_depth_loss,
    gradients,
    logits,
    random_batch,
    record_rows,
    small_model,
    stock_cell,
)

DESIGNS = pytest.mark.parametrize("design", RESIDUALS)
GATED = [name for name, one in RESIDUALS.items() if one.takes_gates]
CELLS = [(1, 1), (2, 3), (3, 2)]
TINY = StackConfig(layers=1, width=2, ffn_width=2, heads=1, residual="hc", max_positions=8)


def like(model, design, **changes):
    """A model of another design, with its initial routes and the sublayers of `model`."""
    other = design_model(design, routed=False, **changes).double()
    own = other.state_dict()
    other.load_state_dict({**own, **{k: v for k, v in model.state_dict().items() if k in own}})
    return other


def assert_same_logits(one, other, cells):
    for cell in cells:
        found, expected = (logits(x.at_depth(*cell), random_batch()) for x in (one, other))
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("design", ["pre", "post"])
def test_the_stock_designs_give_fairseqs_logits(design):
    norms = {f"{stack}_normalize_before": design == "pre" for stack in ("encoder", "decoder")}
    model, batch = design_model(design), random_batch()
    stock = stock_cell(model, 3, 3, **norms)
    torch.testing.assert_close(logits(model, batch), logits(stock, batch), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("design", ["lns", "moda"])
def test_one_layer_is_pre_norm_and_two_are_not(design):
    pre = small_model().double()
    assert_same_logits(other := like(pre, design), pre, [(1, 1)])
    for cell in (1, 2), (2, 1):
        with pytest.raises(AssertionError):
            assert_same_logits(other, pre, [cell])


def test_deepnorm_without_alpha_is_post_norm():
    post = design_model("post").double()
    deep = like(post, "deepnorm")
    deep.encoder.residual.alpha = deep.decoder.residual.alpha = 1
    assert_same_logits(deep, post, CELLS)


@pytest.mark.parametrize("design", ["hc", "mhc", "attnres", "block-attnres"])
def test_initial_routes_are_pre_norm_at_every_exit(design):
    pre = small_model().double()
    other = like(pre, design)
    for norm in (one for x in (pre, other) for one in x.modules() if isinstance(one, nn.LayerNorm)):
        norm.eps = 1e-12
    assert_same_logits(other, pre, [(n, m) for n in (1, 2, 3) for m in (1, 2, 3)])


@pytest.mark.parametrize(
    ("design", "formula"),
    [
        ("sandwich", lambda h, f, ln, outer: h + outer(f(ln(h)))),
        ("lns", lambda h, f, ln, outer: h + f(ln(h) / math.sqrt(2))),
        ("deepnorm", lambda h, f, ln, outer: ln(9**0.25 * h + f(h))),
        ("keel", lambda h, f, ln, outer: outer(9 * h + f(ln(h)))),
    ],
)
def test_the_formula_of_a_sublayer_in_layer_2(design, formula):
    decoder, states = design_model(design).decoder, torch.randn(2, 3, 16)
    layer, residual = decoder.layers[1], decoder.residual
    outer = residual.parts[5] if residual.parts else None
    expected = formula(states, layer.feed_forward, layer.final_layer_norm, outer)
    torch.testing.assert_close(
        residual.around(states, layer.sites[2], layer.feed_forward), expected
    )


def test_keels_first_layer():
    encoder, states = design_model("keel").encoder, torch.randn(2, 3, 16)
    first, second = (encoder.residual.write(states, one, states) for one in encoder.layers[0].sites)
    torch.testing.assert_close((first, second), (2 * states, encoder.residual.parts[1](2 * states)))


def test_constants_and_initial_weights():
    sizes = {"encoder_layers": 6, "decoder_layers": 6, "routed": False}
    pre, keel = design_model("pre", **sizes), design_model("keel", **sizes)
    assert (keel.encoder.residual.alpha, keel.decoder.residual.alpha) == (12, 18)
    deep, streams = design_model("deepnorm", **sizes), design_model("hc", **sizes)
    for stack, alpha, beta in ("encoder", 1.417938, 0.496989), ("decoder", 2.059767, 0.343295):
        assert deep.stacks[stack].residual.alpha == pytest.approx(alpha, abs=1e-6)
        for name, weight in pre.stacks[stack].layers.state_dict().items():
            last = name.endswith(("out_proj.weight", "fc2.weight"))
            inner = name.endswith(("v_proj.weight", "fc1.weight"))
            for model, gain in (deep, beta if last or inner else 1), (streams, 0.5 if last else 1):
                found = model.stacks[stack].layers.state_dict()[name]
                torch.testing.assert_close(found, gain * weight)
    alone = RESIDUALS["deepnorm"](replace(TINY, layers=8))
    assert (alone.alpha, alone.inner_gain) == pytest.approx((2, 64**-0.25))


def test_a_step_of_two_streams():
    design, seen = RESIDUALS["hc"](TINY, streams=2), []
    design.parts[0].static.data = torch.tensor([[1, 1, 0.5, 1], [0.5, 0, 1, 2]])  # r, R, w
    site = Site(0, 0, nn.Identity(), Dropout(0))
    found = design.around(torch.tensor([[[1.0, 0, 0, 2]]]), site, lambda y: seen.append(y) or y)
    assert seen[0].flatten().tolist() == [1, 1]
    assert found.flatten().tolist() == [2, 1, 2.5, 4]


def test_a_product_with_rms_has_autograds_gradient():
    inputs = [torch.randn(*one).double().requires_grad_() for one in ((2, 3, 5), (5, 4))]
    found = rms_times(*inputs)
    expected = nn.functional.rms_norm(inputs[0], [5], eps=1e-6) @ inputs[1]
    slopes = [torch.autograd.grad(one.sin().sum(), inputs) for one in (found, expected)]
    torch.testing.assert_close((found, slopes[0]), (expected, slopes[1]))


@pytest.mark.parametrize("design", ["hc", "mhc"])
def test_the_gradient_of_several_streams(design):
    residual, site = RESIDUALS[design](TINY).double(), Site(0, 0, nn.Identity(), Dropout(0))
    for parameter in residual.parameters():
        nn.init.normal_(parameter)
    stream = torch.randn(2, 1, 8).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda one: residual.around(one, site, torch.sin), stream)


def test_sinkhorn():
    found = ops().sinkhorn(torch.tensor([[[4.0, 1, 1, 1]]]).log(), 2).view(2, 2)
    torch.testing.assert_close(found, torch.tensor([[2.0, 1], [1, 2]]) / 3)
    routes = RESIDUALS["mhc"](TINY).parts[1].half()(torch.randn(1, 1, 8).half())
    assert routes.map.view(4, 4).diagonal().tolist() == pytest.approx([0.998995] * 4, abs=1e-6)
    assert routes.read.argmax() == 1


@pytest.mark.parametrize("grad", [False, True])
def test_a_mix_of_two_sources(grad):
    mix, sources = Mix(2), torch.tensor([[1.0, 1], [2, -2]]).view(2, 1, 1, 2)
    mix.query.data = torch.tensor([0, math.log(3) / 2])
    stream = tuple(part for one in sources for part in (one, inverse_rms(one)))
    with torch.set_grad_enabled(grad):
        assert mix.shares(stream).flatten().tolist() == pytest.approx([0.75, 0.25], abs=1e-5)
        assert mix(stream).flatten().tolist() == pytest.approx([1.25, 0.25], abs=1e-5)


def test_blocks():
    full = design_model("attnres").double()
    assert_same_logits(like(full, "block-attnres", residual_block=1), full, CELLS)
    deep = design_model("block-attnres", encoder_layers=8, decoder_layers=9)
    assert (deep.encoder.residual.block, deep.decoder.residual.block) == (2, 6)
    with pytest.raises(DepthplugError, match=r"residual-block . needs --residual block-attnres"):
        design_model("attnres", residual_block=2)


def test_one_softmax_covers_keys_and_slots():
    keys, slot = Keys(torch.tensor([[[5.0, 1], [6, 3]]])), torch.tensor([[[7.0, 8]]])
    found = ops().attend(Heads(1, 1), torch.zeros(1, 1, 3), keys, [slot])
    assert found.item() == pytest.approx(4)


def test_effective_rank():
    mixing = torch.tensor([[0.75, 0.25], [0.25, 0.75]])
    found = [effective_rank(one).item() for one in (torch.eye(4), torch.ones(4, 4).double())]
    found += effective_rank(torch.stack([mixing, mixing @ mixing])).tolist()
    assert found == pytest.approx([4, 1, 1.889882, 1.649385], abs=1e-5)


@DESIGNS
def test_the_nxm_loss_is_that_of_passes_that_stop_at_each_cell(design):
    model, batch = design_model(design).double().train(), random_batch(3)
    loss = NxMLoss(parse_cell_weights("*+*=0,1+1=1,2+3=1,3+2=1", 3, 3), 0.1)
    expected = sum(fixed_depth_loss(model, batch, *cell) for cell in CELLS) / 3
    assert_same_loss(model, loss.exact(model.encoder, model.decoder, batch).loss, expected)

    depths = 3, 1, 2
    each = model.encoder.encode_each(batch.src_tokens, (depths,)).states
    exits = model.encoder.encode(batch.src_tokens, [1, 2, 3])
    torch.testing.assert_close(list(each), [exits[n - 1].states[i] for i, n in enumerate(depths)])


@DESIGNS
def test_the_exit_losses(design):
    model, batch = design_model(design).double().train(), random_batch(3)
    source = model.encoder(batch.src_tokens)
    aligned = AdaptiveLoss(weights=[1 / 3] * 3, gamma=0.3).aligned(model.decoder, source, batch)
    paths = torch.tensor([1, 2, 3]).view(3, 1, 1).expand(3, *batch.target.shape)
    mixed = AdaptiveLoss(weights=[1 / 3] * 3).mixed(model.decoder, source, batch, paths)
    torch.testing.assert_close(mixed.loss, aligned.loss)
    assert all(one.isfinite().all() for one in gradients(model, mixed.loss + aligned.loss).values())


@DESIGNS
def test_every_parameter_has_a_gradient_whatever_runs(design):
    """DistributedDataParallel waits for them all."""
    model = design_model(design, encoder_layerdrop=0.5, decoder_layerdrop=1.0).train()
    loss = NxMLoss(parse_cell_weights("*+*=0,2+1=1", 3, 3))
    loss.exact(model.encoder, model.decoder, random_batch()).loss.backward()
    assert [name for name, one in model.named_parameters() if one.grad is None] == []


def outputs(model, tokens, beam=1, **plan):
    found = search([Plan(model, **plan)], tokens, SearchOptions(beam=beam), [6] * len(tokens))
    return [best[0] for best in found]


def packed(model, precision):
    model = copy.deepcopy(model)
    model.set_precision(precision)
    model.prepare_for_inference_()
    return model


@DESIGNS
@pytest.mark.parametrize("beam", [1, 3])
@torch.no_grad()
def test_a_search_with_exits_scores_as_training_along_its_path(design, beam):
    model, tokens = design_model(design, encoder_embed_dim=32), random_batch(4).src_tokens
    found = outputs(packed(model, "fp32"), tokens, beam, policy=Policy(exit_policy="random"))
    assert len({depth for one in found for depth in one.exits}) == 3
    for row, one in enumerate(found):
        previous, source = torch.tensor([[EOS, *one.tokens[:-1]]]), model.encoder(tokens[[row]])
        states = model.decoder.decode_path(previous, source, torch.tensor([one.exits]))
        scores = model.decoder.classify_at(states[0], 3).log_softmax(dim=1)
        expected = scores[range(len(scores)), one.tokens].mean().item()
        assert one.score == pytest.approx(expected, abs=1e-3)


@DESIGNS
def test_drafting_gives_greedy_search(design):
    model, tokens = design_model(design).double(), random_batch(4).src_tokens
    drafted, greedy = outputs(model, tokens, draft=Draft(2, 3)), outputs(model, tokens)
    assert [one.tokens for one in drafted] == [one.tokens for one in greedy]
    assert [one.score for one in drafted] == pytest.approx([one.score for one in greedy])


@DESIGNS
@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
@torch.no_grad()
def test_low_precision(design, precision):
    model, batch = design_model(design), random_batch()
    low, expected = packed(model, precision), logits(model, batch)
    assert (logits(low, batch) - expected).abs().median() < 0.1 * expected.std()
    found = outputs(low, batch.src_tokens, 2, policy=Policy(exit_policy="random"))
    assert all(math.isfinite(one.score) for one in found)


@DESIGNS
@pytest.mark.parametrize("half", ["fp16", "autocast"])
def test_training_in_half_precision_on_the_inputs_device(design, half):
    model, batch = design_model(design).train(), random_batch()
    loss = NxMLoss(parse_cell_weights(None, 3, 3))
    expected = loss.exact(model.encoder, model.decoder, batch).loss
    model = model.half() if half == "fp16" else model
    with torch.device("meta"), torch.autocast("cpu", enabled=half == "autocast"):
        found = loss.exact(model.encoder, model.decoder, batch).loss
    assert found.item() == pytest.approx(expected.item(), rel=0.02)
    assert all(one.isfinite().all() for one in gradients(model, found).values())


@DESIGNS
@pytest.mark.parametrize("shared", ["none", "both"])
def test_checkpointing_changes_no_gradient(design, shared):
    plain, batch = design_model(design, shared_layers=shared).double().train(), random_batch()
    saving = like(plain, design, shared_layers=shared, checkpoint_activations=True).train()
    found, expected = (gradients(x, fixed_depth_loss(x, batch, 3, 3)) for x in (saving, plain))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("design", GATED)
@pytest.mark.parametrize("gates", [(1, 0, 1), (0, 1, 0)])
def test_selected_layers_equal_hard_gates_and_no_other_runs(design, gates):
    model, batch = design_model(design, latent_layers="both").double(), random_batch()
    drawn = torch.tensor([gates] * 5).double()
    source = model.encoder.encode_top(batch.src_tokens, drawn)
    states = model.decoder.decode_top(batch.prev_output_tokens, source, drawn)
    for stack in model.stacks.values():
        stack.gates.weight.data = 2 * drawn[:1] - 1
    calls = record_rows([*model.encoder.layers, *model.decoder.layers])
    expected = model.decoder.classify_at(states[batch.target.ne(PAD)], 3)
    torch.testing.assert_close(logits(model, batch), expected)
    assert [len(one) for one in calls] == [*gates, *gates]


def test_the_designs_that_refuse_gates():
    assert set(RESIDUALS) - set(GATED) == {"post", "deepnorm", "keel"}
    with pytest.raises(DepthplugError, match=r"--latent-layers both .* with --residual keel"):
        design_model("keel", latent_layers="both")


@pytest.mark.parametrize("autocast", [False, True])
def test_attnres_saves_memory_linear_in_depth(autocast):
    def saved_bytes(layers):
        sizes = {"encoder_layers": layers, "encoder_embed_dim": 256, "decoder_layers": 1}
        encoder, storages = design_model("attnres", **sizes).encoder.train(), {}

        def note(tensor):
            if tensor.size(0) != 256 and tensor.numel() > 256:  # no weight
                storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda one: one)
        with hooks, torch.autocast("cpu", enabled=autocast):
            encoder(random_batch(9).src_tokens)
        return sum(one.nbytes() for one in storages.values())

    assert saved_bytes(16) < 4.3 * saved_bytes(4)
