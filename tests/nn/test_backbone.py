"""Rotary positions and grouped keys, under every design and every way to walk the layers."""

import copy

import pytest
import torch

from depthplug import DepthplugError
from depthplug.kernels import native
from depthplug.kernels.packing import pack
from depthplug.kernels.training.ops import training_kernels
from depthplug.nn.residuals import RESIDUALS
from depthplug.search.batch import search
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from tests.helpers import EOS, LLAMA, PAD, RECURRENT, gradients, logits, own_model, random_batch

RANDOM = {"policy": Policy(exit_policy="random")}
CASES = {
    **{name: ({"residual": name}, {}, 3) for name in RESIDUALS},
    **{f"{name}, exits": ({"residual": name}, RANDOM, 3) for name in ("pre", "moda", "hc")},
    **{name: (RECURRENT[name], {}, 2) for name in ("thoughts", "no feedback", "ponder", "loops")},
    "drafted": ({}, {"draft": Draft(1, 3)}, 1),
    "stretched, with gaps": ({"rotary_stretch": 8.0, "rotary_gap": 2}, {}, 2),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_cached_decoding_equals_uncached(name, packed):
    (changes, plan, beam), sources = CASES[name], random_batch(3).src_tokens
    model = copy.deepcopy(plain := own_model(**LLAMA, **changes))
    if packed:
        pack(model)
    found = search([Plan(model, **plan)], sources, SearchOptions(beam=beam, min_len=5), [7] * 3)
    for source, (best, *_) in zip(sources, found, strict=True):
        previous, decoder = torch.tensor([[EOS, *best.tokens[:-1]]]), plain.decoder
        encoded = plain.encoder(source[None, source.ne(PAD)])
        if decoder.config.recurrence:  # So many passes make every slot exact.
            states = decoder.recurrence.passes(previous, encoded, 3 * len(best.tokens))[-1]
        elif plan is RANDOM:
            states = decoder.decode_path(previous, encoded, torch.tensor([best.exits]))
        else:
            states = decoder.decode_top(previous, encoded)
        scores = decoder.classify_at(states, 3)[0].log_softmax(dim=1)
        totals = scores.gather(1, torch.tensor(best.tokens)[:, None]).cumsum(dim=0)
        assert best.totals == pytest.approx(totals[:, 0].tolist(), abs=2e-3)
    if packed and native.library() is not None:
        assert not any(one.programs.refusals for one in model.stacks.values())


@torch.no_grad()
def test_interleaved_passes_keep_each_tokens_position():
    model, batch = own_model(**LLAMA, recurrence="lrt").double(), random_batch(3)
    tokens, source = batch.prev_output_tokens, model.encoder(batch.src_tokens)
    _, found = model.decoder.recurrence.interleaved(tokens, source, tokens.size(1))
    real = tokens.ne(PAD)
    torch.testing.assert_close(found[real], model.decoder.decode_top(tokens, source)[real])


@pytest.mark.skipif(native.library() is None, reason="needs the C kernels")
@torch.no_grad()
def test_padding_changes_no_bit_in_c():
    model, tokens = own_model(**LLAMA), random_batch(4, extra_padding=3).src_tokens
    pack(model)
    for row, states in zip(tokens, model.encoder.encode_batch(tokens).states, strict=True):
        alone = model.encoder.encode_batch(row[None, row.ne(PAD)]).states[0]
        assert torch.equal(states[row.ne(PAD)], alone)


@pytest.mark.parametrize("design", RESIDUALS)
def test_every_weight_gets_a_gradient_with_or_without_the_kernels(design):
    model, batch = own_model(**LLAMA, residual=design).train(), random_batch()
    expected = gradients(model, logits(model, batch).square().mean())
    with training_kernels():
        found = gradients(model, logits(model, batch).square().mean())
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-2)
    assert not [name for name in expected if name.endswith("bias")]
    assert all(one.any() for name, one in expected.items() if ".layers." in name)


def test_matrices_start_with_the_deviation_that_is_asked_for():
    sizes = {"encoder_embed_dim": 128, "encoder_ffn_embed_dim": 128}
    model = own_model(False, **LLAMA, **sizes, init_std=0.02, residual="moda")
    deviations = [one.std().item() for one in model.parameters() if one.dim() == 2]
    assert deviations == pytest.approx([0.02] * len(deviations), rel=0.1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"key_heads": 3}, "--key-heads 3 must divide --encoder-attention-heads 4"),
        ({"attention_head_dim": 5}, "heads of an even width"),
        ({"rotary_base": 0, "rotary_gap": 2}, "--rotary-gap 2 needs --rotary-base"),
        ({"rms_norm": False, "rms_epsilon": 1e-5}, "needs --rms-norm"),
        ({"decoder_learned_pos": True}, "cannot be combined with --decoder-learned-pos"),
    ],
)
def test_what_does_not_fit_is_named(changes, cause):
    with pytest.raises(DepthplugError, match=cause):
        own_model(**LLAMA | changes)
