"""Layers that C runs against the same layers in PyTorch."""

import copy

import pytest
import torch

from depthplug.kernels import calls, native
from depthplug.kernels.products import Product
from depthplug.nn.attention import Attention
from depthplug.nn.cache import Places
from depthplug.nn.ops import Ops
from depthplug.nn.residuals import RESIDUALS
from depthplug.nn.residuals.pre import PreNorm
from depthplug.search.batch import search
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from tests.helpers import (
    PAD,
    RECURRENT,
    block_model,
    design_model,
    exit_model,
    logits,
    random_batch,
    small_model,
)

pytestmark = pytest.mark.skipif(native.library() is None, reason="needs the C kernels")
WIDE = {"encoder_embed_dim": 32}  # C takes heads of width 16 or more.
POST = {"encoder_normalize_before": False, "decoder_normalize_before": False}


@pytest.fixture
def in_pytorch(monkeypatch):
    """Has an entry for each attention that C did not run."""
    found, attend = [], Ops.attend
    monkeypatch.setattr(Ops, "attend", lambda *given: found.append(1) or attend(*given))
    return found


def packed(model, precision="fp32"):
    model = copy.deepcopy(model)
    model.set_precision(precision)
    model.prepare_for_inference_()
    return model


def outputs(model, tokens, beam, limit=30, **plan):
    found = search([Plan(model, **plan)], tokens, SearchOptions(beam=beam), [limit] * len(tokens))
    return [one for best in found for one in best]


def assert_same(found, expected):
    assert [(one.tokens, one.exits) for one in found] == [
        (one.tokens, one.exits) for one in expected
    ]
    assert [one.score for one in found] == pytest.approx([one.score for one in expected], abs=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        WIDE,
        {**WIDE, **POST, "activation_fn": "gelu", "layernorm_embedding": True},
        {**WIDE, "activation_fn": "tanh", "encoder_learned_pos": True, "no_scale_embedding": True},
        {"encoder_embed_dim": 128, "encoder_ffn_embed_dim": 75, "decoder_embed_dim": 64},
        {"encoder_embed_dim": 96, "decoder_embed_dim": 160},
    ],
)
@torch.no_grad()
def test_whole_targets(changes, in_pytorch):
    model, batch = small_model(**changes), random_batch(extra_padding=2, left_pad_target=True)
    found = logits(packed(model), batch)
    assert not in_pytorch
    torch.testing.assert_close(found, logits(model, batch), atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("changes", [{}, POST, {"shared_layers": "both"}])
@pytest.mark.parametrize(
    ("beam", "plan"),
    [
        (1, {}),
        (3, {}),
        (1, {"draft": Draft(1, 3)}),
        (1, {"policy": Policy(exit_policy="random")}),
        (3, {"policy": Policy(exit_policy="random")}),
    ],
)
def test_searches(changes, beam, plan, in_pytorch):
    model, tokens = exit_model(**WIDE, **changes), random_batch(6).src_tokens
    found = outputs(packed(model), tokens, beam, **plan)
    assert not in_pytorch
    assert_same(found, outputs(model, tokens, beam, **plan))


@pytest.fixture
def climbs(monkeypatch):
    """Has an entry for each layer after which a walk to exits was back in Python."""
    found, staying = [], Ops.staying
    monkeypatch.setattr(Ops, "staying", lambda *given: found.append(1) or staying(*given))
    return found


@pytest.mark.parametrize(
    ("halting", "thresholds", "changes"),
    [
        ("geometric", (0.5, 0.5), {}),
        ("geometric", (0.4, 0.6), {**POST, "untied": True}),
        ("geometric", (1, 0.5), {}),
        ("geometric", (0.5, 1), {}),
        ("geometric", (0.5, 0), {}),
        ("multinomial", None, {}),
        ("sequence", None, {}),
    ],
)
@pytest.mark.parametrize("beam", [1, 3])
def test_learned_exits_are_taken_in_c(halting, thresholds, changes, beam, climbs):
    model, tokens = exit_model(halting, **WIDE, **changes), random_batch(9).src_tokens
    policy = Policy(exit_policy="learned", exit_thresholds=thresholds)
    found = outputs(packed(model), tokens, beam, limit=8, policy=policy)
    assert not climbs
    assert len({depth for one in found for depth in one.exits}) > 1
    assert_same(found, outputs(model, tokens, beam, limit=8, policy=policy))


def test_a_walk_that_outgrows_c_goes_on_in_pytorch(monkeypatch, climbs):
    model, tokens = exit_model("geometric", **WIDE), random_batch(4).src_tokens
    policy = Policy(exit_policy="learned")
    tokens = tokens[:, -4:]  # The cache starts with 16 positions.
    expected = outputs(packed(model), tokens, 3, policy=policy)
    assert max(len(one.tokens) for one in expected) > 16
    monkeypatch.setattr(calls, "MOST_KEYS", 20)
    assert_same(outputs(packed(model), tokens, 3, policy=policy), expected)
    assert climbs


@pytest.mark.parametrize(("own", "depth"), [(2, 3), (1, 1)])
def test_a_rounded_block_drafts_for_the_exact_model(own, depth, in_pytorch):
    plain, tokens = block_model(own, **WIDE), random_batch(3).src_tokens
    model = packed(plain)
    found = outputs(model, tokens, 1, draft=Draft(depth, 3))
    assert not in_pytorch
    assert_same(found, outputs(plain, tokens, 1))
    block, top = model.at_depth(None, depth).decoder.route[-1], model.decoder.route[-1]
    kernels = block.expand.kernel, model.decoder.classify.kernel, top.expand.kernel
    assert [Product.rounded.attrname in vars(one) for one in kernels] == [True, True, False]


@pytest.mark.parametrize("design", RESIDUALS)
@pytest.mark.parametrize(
    "plan", [{}, {"policy": Policy(exit_policy="random")}, {"draft": Draft(1, 3)}]
)
def test_every_design(design, plan, in_pytorch):
    model, tokens = design_model(design, **WIDE), random_batch(3).src_tokens
    beam = 1 if "draft" in plan else 2
    found = outputs(packed(model), tokens, beam, **plan)
    assert not in_pytorch
    assert_same(found, outputs(model, tokens, beam, **plan))


def test_sinkhorn_in_c_takes_logits_that_are_far_apart():
    model, batch = design_model("mhc", **WIDE), random_batch(3)
    for router in model.decoder.residual.parts:
        router.static.data[8:] = torch.tensor([0, -300, -200.0, 1]).repeat(4) + torch.randn(16)
    with torch.no_grad():
        torch.testing.assert_close(
            logits(packed(model), batch), logits(model, batch), atol=1e-3, rtol=0
        )


@torch.no_grad()
def test_int8_is_that_of_the_single_kernels():
    replayed, single = (packed(small_model(**WIDE), "int8") for _ in range(2))
    single.encoder.programs = single.decoder.programs = None
    errors = (logits(replayed, random_batch(20)) - logits(single, random_batch(20))).abs()
    assert errors.median() < 1e-4  # A last bit can tip a rounding, and the rest of its sentence.


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_no_bit_depends_on_the_batch(precision):
    model, tokens = packed(exit_model("geometric", **WIDE), precision), random_batch(6).src_tokens
    policy = Policy(exit_policy="learned")
    alone = [outputs(model, one[one.ne(PAD)][None], 1, policy=policy)[0] for one in tokens]
    assert outputs(model, tokens, 1, policy=policy) == alone
    assert len({depth for one in alone for depth in one.exits}) > 1


@pytest.mark.usefixtures("each_set")
@pytest.mark.parametrize("width", [64, 128])
def test_drafting_in_int8_changes_no_bit(width):
    model = packed(block_model(encoder_embed_dim=width, decoder_embed_dim=width), "int8")
    assert model.decoder.new_cache(1).own.dtype is torch.float16
    tokens = random_batch(3).src_tokens
    drafted = outputs(model, tokens, 1, draft=Draft(3, 5))
    assert [x.totals for x in drafted] == [x.totals for x in outputs(model, tokens, 1)]


@pytest.mark.usefixtures("each_set")
@pytest.mark.parametrize("residual", ["pre", "moda"])
@torch.no_grad()
def test_keys_in_fp16_give_what_they_give_in_pytorch(residual, in_pytorch):
    model = packed(design_model(residual, encoder_embed_dim=64, decoder_embed_dim=64))
    model.decoder.cache_dtype, batch = torch.float16, random_batch(3)
    source = model.encoder(batch.src_tokens)

    def states():
        places = Places(torch.arange(5).repeat(3, 1), 5)
        return model.decoder.step(
            torch.arange(5, 20).view(3, 5), places, model.decoder.cache_of(source, 3)
        )

    found = states()
    assert not in_pytorch
    model.decoder.programs = None
    torch.testing.assert_close(found, states(), atol=0.02, rtol=0)


class Curved(PreNorm):
    def write(self, stream, site, output):
        return stream.sin() + output


class Twice(PreNorm):
    def write(self, stream, site, output):
        return output + (stream + torch.tensor([0.5]) * output) + 0.25


def test_a_design_that_only_adds_and_multiplies_runs_in_c(in_pytorch):
    model, tokens = small_model(**WIDE), random_batch().src_tokens
    model.decoder.residual = Twice(model.decoder.config)
    found = outputs(packed(model), tokens, 2)
    assert not in_pytorch
    assert_same(found, outputs(model, tokens, 2))


@pytest.mark.parametrize(
    ("changes", "design", "reason"),
    [({}, PreNorm, "heads that are 8 wide"), (WIDE, Curved, "sin")],
)
def test_what_cannot_be_recorded_runs_in_pytorch_and_says_so_once(
    changes, design, reason, in_pytorch, caplog
):
    model, tokens = small_model(**changes), random_batch().src_tokens
    model.decoder.residual = design(model.decoder.config)
    found = outputs(fast := packed(model), tokens, 2)
    assert in_pytorch
    outputs(fast, tokens, 1, policy=Policy(decoder_depth=1))
    assert [one for one in caplog.messages if "decoder" in one] == [
        f"the decoder runs more slowly, as the C kernels do not take {reason}"
    ]
    assert_same(found, outputs(model, tokens, 2))


def test_a_change_to_attention_reaches_c(monkeypatch, in_pytorch):
    model, tokens = small_model(**WIDE), random_batch().src_tokens
    before, attend = outputs(model, tokens, 2), Attention.attend
    monkeypatch.setattr(Attention, "attend", lambda *args: attend(*args) * 0.5)
    in_pytorch.clear()
    found = outputs(packed(model), tokens, 2)
    assert not in_pytorch
    assert_same(found, outputs(model, tokens, 2))
    assert found != before


@pytest.mark.usefixtures("each_set")
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_threads_that_take_whole_sentences_give_what_one_thread_does(precision):
    model, tokens = packed(exit_model("geometric", **WIDE), precision), random_batch(75).src_tokens
    plans = {}, *({"policy": Policy(exit_policy=name)} for name in ("random", "learned"))
    found = [outputs(model, tokens, 3, limit=4, **plan) for plan in plans]
    torch.set_num_threads(1)
    assert found == [outputs(model, tokens, 3, limit=4, **plan) for plan in plans]


@torch.no_grad()
def test_a_token_outside_the_dictionary_never_reaches_memory():
    with pytest.raises(IndexError):
        packed(small_model(**WIDE)).encoder(torch.tensor([[40, 2]]))


def test_programs_follow_the_weights_and_outlive_their_model():
    model, other = packed(small_model(**WIDE)), small_model(seed=1, **WIDE)
    tokens = random_batch().src_tokens
    outputs(model, tokens, 2)
    model.load_state_dict(other.state_dict())
    expected = outputs(model, tokens, 2)
    assert_same(expected, outputs(other, tokens, 2))
    model = copy.deepcopy(model)
    assert outputs(model, tokens, 2) == expected


@torch.no_grad()
def test_places_outside_the_cache_never_reach_memory():
    model, tokens = packed(small_model(**WIDE)), torch.full((2, 1), 7)
    cache, zeros = model.decoder.cache_of(model.encoder(tokens), 2), torch.zeros_like(tokens)
    with pytest.raises(RuntimeError, match="do not fit"):
        model.decoder.step(tokens[:1], Places(zeros[:1], 1), cache)
    for places in (
        Places(zeros + 16, 1),
        Places(zeros, 1, rows=torch.tensor([0, 2])),
        Places(zeros, 1, history=torch.full((2, 1, 4), 16)),
    ):
        with pytest.raises(IndexError):
            model.decoder.step(tokens, places, cache)


@pytest.mark.parametrize("kind", RECURRENT)
@pytest.mark.parametrize(("residual", "width"), [("pre", 128), ("post", 32)])
def test_a_recurrent_decoder(kind, residual, width, in_pytorch):
    model = design_model(residual, routed=width == 32, encoder_embed_dim=width, **RECURRENT[kind])
    for parameter in model.decoder.feedback.parameters():
        parameter.data.add_(0.1 * torch.randn_like(parameter))
    batch, fast = random_batch(left_pad_target=True), packed(model)
    expected = [outputs(model, batch.src_tokens, beam, limit=5) for beam in (1, 3)]
    with torch.no_grad():
        torch.testing.assert_close(logits(fast, batch), logits(model, batch), atol=1e-3, rtol=0)
        rounded = logits(packed(model, "int8"), batch) - logits(model, batch)
        assert 0 < rounded.std() < 0.1 * logits(model, batch).std()
    in_pytorch.clear()
    for beam, one in zip((1, 3), expected, strict=True):
        assert_same(outputs(fast, batch.src_tokens, beam, limit=5), one)
    assert not in_pytorch
