"""LRT, thought tokens, PonderLM-2 and loops: training passes against decoding steps."""

import math

import pytest
import torch
import torch.nn.functional as F
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.sequence_generator import SequenceGenerator

from depthplug import DepthplugError
from depthplug.criterions.exit_oracle import ExitOracleCriterion
from depthplug.criterions.nxm import NxMCriterion
from depthplug.criterions.refinement import RefinementCriterion
from depthplug.generators.sequence_generator import DepthSequenceGenerator
from depthplug.losses.exits import Batch
from depthplug.models.architecture import resolve
from depthplug.nn.cache import Places
from depthplug.nn.context import Context
from depthplug.nn.ops import ops
from depthplug.nn.presets import MASKED_LM
from depthplug.search.batch import search
from depthplug.search.classifier import Classifier
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from tests.helpers import (
    LRT,
    PAD,
    RECURRENT,
    as_sample,
    assert_same_hypotheses,
    assert_same_loss,
    design_model,
    gradients,
    logits,
    random_batch,
    random_shortlist,
    record_rows,
    stub_task,
)

BATCH = random_batch()
TOKENS = torch.tensor([[2, 7, 19, 30], [2, 11, 11, 5]])
all_kinds = pytest.mark.parametrize("kind", RECURRENT)


def model_of(residual="pre", **options):
    return design_model(residual, **options).double()


def source_of(model):
    return model.encoder(BATCH.src_tokens[:2])


def copy_weights(model, other):
    """Those that both have."""
    own, theirs = model.state_dict(), other.state_dict()
    model.load_state_dict({name: theirs.get(name, one) for name, one in own.items()})
    return model


def steps(decoder, source, tokens=TOKENS):
    cache, positions = decoder.cache_of(source, len(tokens)), torch.zeros_like(tokens[:, :1])
    steps = enumerate(tokens.split(1, dim=1))
    return torch.cat([decoder.step(y, Places(positions + x, x + 1), cache) for x, y in steps], 1)


def exact(found, expected):
    """For each position, whether all rows agree."""
    return (found - expected).abs().amax(dim=(0, 2)).lt(1e-9).tolist()


def by_the_formulae(decoder, source, tokens):
    """The state of every slot of a pre-norm LRT, one slot at a time."""
    memory, states = torch.zeros(len(tokens), 1, 16).double(), []
    keys, values = [[] for _ in range(3)], [[] for _ in range(3)]

    def heads(one):
        return one.unflatten(2, (2, 8)).transpose(1, 2)

    for t in range(tokens.size(1)):
        position = decoder.embed_positions.table[PAD + 1 + t]
        for j in range(decoder.thoughts + 1):
            x = (memory if j else 4 * decoder.embed_tokens(tokens[:, t, None])) + position
            for i, (layer, own) in enumerate(zip(decoder.layers, decoder.feedback, strict=True)):
                x = x + own.gain[min(j, 1)] * memory
                a, attention = layer.self_attn_layer_norm(x), layer.self_attn
                gates = 2 * F.linear(a, own.gates[min(j, 1)]).sigmoid()
                local, fed = gates.repeat_interleave(8, dim=2).chunk(2, dim=2)
                w_k, w_v = own.pairs.weight.chunk(2)
                keys[i].append(local * attention.k_proj(a) + fed * F.linear(memory, w_k))
                values[i].append(local * attention.v_proj(a) + fed * F.linear(memory, w_v))
                parts = attention.q_proj(a), torch.cat(keys[i], 1), torch.cat(values[i], 1)
                mixed = F.scaled_dot_product_attention(*map(heads, parts))
                x = x + attention.out_proj(mixed.transpose(1, 2).flatten(2))
                normed = layer.encoder_attn_layer_norm(x)
                x = x + layer.encoder_attn(normed, Context(source=source), layer.index)
                x = x + layer.fc2(layer.fc1(layer.final_layer_norm(x)).relu())
            states.append(memory := decoder.layer_norm(x))
    return torch.cat(states, dim=1)


@pytest.mark.parametrize("thoughts", [0, 1, 2])
@torch.no_grad()
def test_each_pass_makes_one_more_slot_exact(thoughts):
    model = model_of(**LRT, thought_tokens=thoughts)
    decoder, source, slots = model.decoder, source_of(model), 4 * (thoughts + 1)
    expected = by_the_formulae(decoder, source, TOKENS)
    torch.testing.assert_close(steps(decoder, source), expected[:, thoughts :: thoughts + 1])
    for done, states in enumerate(decoder.recurrence.slot_passes(TOKENS, source, slots - 1)):
        assert all(exact(states, expected)[: done + 1])
        assert done > 3 or not any(exact(states, expected)[done + 1 :])


@pytest.mark.parametrize("options", [{"recurrence": "ponder"}, RECURRENT["no cross-token"]])
@pytest.mark.parametrize("thoughts", [1, 2])
@torch.no_grad()
def test_without_a_memory_of_the_last_token_each_thought_needs_one_pass(options, thoughts):
    model = model_of(**{**options, "thought_tokens": thoughts})
    decoder, source = model.decoder, source_of(model)
    passes = decoder.recurrence.passes(TOKENS, source, 4 * thoughts)
    assert all(exact(passes[-1], steps(decoder, source)))
    assert exact(passes[thoughts], steps(decoder, source)) == [True, False, False, False]


@pytest.mark.parametrize("residual", ["pre", "post"])
@torch.no_grad()
def test_interleaving(residual):
    model = model_of(residual, **LRT)
    decoder, source = model.decoder, source_of(model)
    for subsets, expected in (2, [True, True, False, False]), (4, [True] * 4), (9, [True] * 4):
        _, states = decoder.recurrence.interleaved(TOKENS, source, subsets)
        assert exact(states, steps(decoder, source)) == expected


@pytest.mark.parametrize("subsets", [0, 2])
def test_without_feedback_it_is_the_plain_decoder(subsets):
    model, plain = model_of(**LRT), model_of()
    copy_weights(plain, model)
    with torch.no_grad():
        for part in model.decoder.feedback:
            part.gates.zero_()
        expected = plain.decoder.decode_top(TOKENS, source_of(plain))
        first, second = model.decoder.recurrence.passes(TOKENS, source_of(model), 1)
        assert exact(first, expected) == [True] * 4
        assert exact(second, expected) == [True, False, False, False]
        for parameter in model.decoder.feedback.parameters():
            parameter.zero_()
        for states in model.decoder.recurrence.passes(TOKENS, source_of(model), 4):
            torch.testing.assert_close(states, expected)
    ours = RefinementCriterion(stub_task(), False, 0.1, subsets)(model.train(), as_sample(BATCH))
    stock = LabelSmoothedCrossEntropyCriterion(stub_task(), False, 0.1)(plain, as_sample(BATCH))
    assert ours[0].item() == pytest.approx(stock[0].item())
    assert ours[1] == stock[1]


@torch.no_grad()
def test_an_lrt_without_its_memory_is_ponderlm():
    model = model_of(**LRT, thought_tokens=2, no_kv_feedback=True)
    ponder = copy_weights(model_of(recurrence="ponder", thought_tokens=2), model)
    assert not torch.allclose(logits(model, BATCH), logits(ponder, BATCH))
    for part in model.decoder.feedback:
        part.gain.zero_()
    torch.testing.assert_close(*(steps(one.decoder, source_of(one)) for one in (model, ponder)))


@pytest.mark.parametrize("residual", ["pre", "post"])
@torch.no_grad()
def test_loops_are_a_deeper_decoder_of_repeated_layers(residual):
    model = model_of(residual, loops=3)
    deep = copy_weights(model_of(residual, decoder_layers=9), model)
    for index, layer in enumerate(deep.decoder.layers):
        layer.load_state_dict(model.decoder.layers[index % 3].state_dict())
    torch.testing.assert_close(logits(model, BATCH), logits(deep, BATCH))


@all_kinds
@torch.no_grad()
def test_no_pass_sees_a_later_token(kind):
    model, changed = model_of(**RECURRENT[kind]), TOKENS.clone()
    changed[:, 2] = 9
    recurrence, source = model.decoder.recurrence, source_of(model)
    size, passes = recurrence.thoughts + 1, recurrence.slot_passes
    for one, other in zip(passes(TOKENS, source, 4), passes(changed, source, 4), strict=True):
        assert exact(one, other) == [True] * 2 * size + [False] * 2 * size
    if kind == "lrt":
        one, other = (recurrence.interleaved(each, source, 2)[1] for each in (TOKENS, changed))
        assert exact(one, other) == [True, True, False, False]


@torch.no_grad()
def test_what_decoding_runs(monkeypatch):
    model = model_of(**RECURRENT["sampled"], decoder_layers=6)
    decoder, outputs = model.decoder, []
    calls, source = record_rows(decoder.layers), model.encoder(BATCH.src_tokens[:1])
    monkeypatch.setattr(Classifier, "logits", lambda _, states, *x: outputs.append(x) or states)

    def decoded(thoughts):
        scorer = Plan(model, Policy(decode_thoughts=thoughts)).scorer(1, 1)
        scorer.admit([0], source, None)
        for seen in *calls, outputs:
            seen.clear()
        places = [Places(torch.tensor([[one]]), one + 1) for one in range(5)]
        scores = [scorer.step(one.positions + 4, one) for one in places]
        return torch.cat(scores), scorer.cache.own[:, 0].any(dim=2).sum(dim=1).tolist()

    with_two, slots = decoded(2)
    assert (sum(map(len, calls)), slots, len(outputs)) == (90, [15] * 6, 5)
    with_none, slots = decoded(0)
    assert (sum(map(len, calls)), slots, len(outputs)) == (30, [5] * 6, 5)
    for part in decoder.feedback:
        part.gain[1], part.gates[1] = 3, 1
    assert torch.equal(decoded(0)[0], with_none)
    assert not torch.allclose(decoded(2)[0], with_two)


def test_the_gates():
    own, fed = (torch.tensor([[one * 2]]) for one in ([2.0, 0], [0.0, 4]))
    gates = torch.tensor([[math.log(3)], [-math.log(3)]])
    mixed = ops().feed_back(own, fed, torch.ones(1, 1, 1), gates)
    torch.testing.assert_close(mixed, torch.tensor([[[3.0, 2, 3, 2]]]))


def test_the_initial_weights():
    decoder = design_model("pre", routed=False, encoder_embed_dim=64, **LRT).decoder
    part = decoder.feedback[0]
    assert part.gain.tolist() == pytest.approx([0.1, 0.1])
    assert torch.equal(part.gates, torch.zeros(2, 4, 32))
    own = decoder.layers[0].self_attn.k_proj.weight.std().item()
    assert part.pairs.weight.std().item() == pytest.approx(own, rel=0.05)


@all_kinds
@torch.no_grad()
def test_the_search_is_fairseqs_and_its_scores_are_those_of_teacher_forcing(kind):
    model = model_of(**RECURRENT[kind])
    model.decoder.output_projection.weight[2] *= 3  # so that sentences leave the batch
    sample, words = as_sample(BATCH), model.decoder.dictionary
    ours = DepthSequenceGenerator([Plan(model)], SearchOptions(beam=3), max_len_b=6).generate(
        [], sample
    )
    theirs = SequenceGenerator([model], words, beam_size=3, max_len_b=6).generate([], sample)
    assert_same_hypotheses(ours, theirs)
    for source, best in zip(BATCH.src_tokens, ours, strict=True):
        tokens = best[-1]["tokens"]
        scores = logits(model, Batch(source[None], tokens.roll(1)[None], tokens[None]))
        forced = -F.cross_entropy(scores, tokens, reduction="none").float()
        torch.testing.assert_close(best[-1]["positional_scores"], forced)


@all_kinds
@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_padding_changes_nothing(kind, training):
    model = model_of(**RECURRENT[kind]).train(training)
    padded = random_batch(extra_padding=2, left_pad_target=True)
    torch.testing.assert_close(logits(model, padded), logits(model, BATCH))


@pytest.mark.parametrize(
    ("kind", "subsets", "weights"),
    [
        ("thoughts", 0, [0, 1 / 4, 1 / 4, 1 / 4, 1 / 4]),
        ("ponder", 0, [0, 0, 0, 0, 1]),
        ("loops", 0, [1]),
        ("lrt", 3, [1 / 4, 3 / 4]),
    ],
)
def test_the_loss_weighs_the_passes(kind, subsets, weights):
    model = model_of(**RECURRENT[kind]).train()
    decoder, source, real = model.decoder, model.encoder(BATCH.src_tokens), BATCH.target.ne(PAD)
    run = decoder.recurrence.interleaved if subsets else decoder.recurrence.passes
    losses = [
        F.cross_entropy(decoder.output_layer(one[real]), BATCH.target[real], reduction="sum")
        for one in run(BATCH.prev_output_tokens, source, subsets or len(weights) - 1)
    ]
    criterion = RefinementCriterion(stub_task(), interleaved_subsets=subsets)
    ours, _, log = criterion(model, as_sample(BATCH))
    assert_same_loss(model, ours, sum(a * b for a, b in zip(weights, losses, strict=True)))
    assert log["nll_loss"].item() == pytest.approx(losses[-1].item())
    if not subsets:
        last = F.cross_entropy(logits(model, BATCH), BATCH.target[real], reduction="sum")
        torch.testing.assert_close(last, losses[-1])


@pytest.mark.parametrize("subsets", [0, 4])
def test_nothing_is_detached(subsets):
    """With enough passes, the gradient is that of the recurrence itself."""
    model = model_of(**LRT)
    decoder, source = model.decoder, source_of(model)
    run = decoder.recurrence.interleaved if subsets else decoder.recurrence.passes
    found, expected = run(TOKENS, source, 4)[-1], by_the_formulae(decoder, source_of(model), TOKENS)
    assert_same_loss(model, found.sin().sum(), expected.sin().sum())


@pytest.mark.parametrize(("kind", "subsets"), [("thoughts", 0), ("loops", 0), ("lrt", 2)])
def test_checkpointing_keeps_the_gradient_and_a_fraction_of_the_memory(kind, subsets):
    criterion, found, sizes = RefinementCriterion(stub_task(), False, 0.1, subsets), [], []
    for checkpointed in False, True:
        model = model_of(**RECURRENT[kind], checkpoint_activations=checkpointed, dropout=0.1)
        kept = {}

        def note(tensor, kept=kept):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda one: one):
            loss = criterion(model.train(), as_sample(random_batch(32)))[0]
        found.append(gradients(model, loss))
        sizes.append(sum(one.nbytes() for one in kept.values()))
    torch.testing.assert_close(*found)
    assert sizes[1] < sizes[0] / 4


@pytest.mark.parametrize("kind", ["lrt", "ponder"])
def test_sampled_thoughts_follow_the_update(kind):
    options = {"recurrence": kind, "thought_tokens": 2, "sample_thought_tokens": True}
    model, drawn = model_of(**options).train(), {}
    criterion = RefinementCriterion(stub_task())
    for update in *range(300), *reversed(range(300)):
        model.set_num_updates(update)
        count = model.decoder.recurrence.thoughts
        assert drawn.setdefault(update, count) == count
    for count in range(3):
        assert 75 < list(drawn.values()).count(count) < 125
        model.set_num_updates(next(update for update in drawn if drawn[update] == count))
        own = {"recurrence": kind, "thought_tokens": count} if count or kind == "lrt" else {}
        fixed = copy_weights(model_of(**own), model).train()
        torch.testing.assert_close(*(criterion(one, as_sample(BATCH))[0] for one in (model, fixed)))
    assert model.eval().decoder.recurrence.thoughts == 2


@all_kinds
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, "autocast"])
def test_device_and_dtype_are_those_of_the_inputs(kind, dtype):
    model, sample = design_model("pre", **RECURRENT[kind]).train(), as_sample(BATCH)
    criterion = RefinementCriterion(stub_task(), interleaved_subsets=2 * (kind == "lrt"))
    expected = criterion(model, sample)[0].item()
    model = model if dtype == "autocast" else model.to(dtype)
    with torch.device("meta"), torch.autocast("cpu", enabled=dtype == "autocast"):
        loss = criterion(model, sample)[0]
        with torch.no_grad():
            assert criterion(model.eval(), sample)[0].isfinite()
    assert loss.item() == pytest.approx(expected, rel=0.03)
    assert all(one.isfinite().all() for one in gradients(model, loss).values())
    model.prepare_for_inference_()
    with torch.device("meta"):
        found = search([Plan(model)], BATCH.src_tokens, SearchOptions(beam=2), [3] * 5)
    assert all(math.isfinite(best[0].score) for best in found)


def test_flops():
    plain, looped, lrt = (
        Plan(model_of(**options)).cost.flops([3] * 5, 0)
        for options in ({}, {"loops": 2}, {**LRT, "thought_tokens": 1})
    )
    output, layer = 2 * 40 * 16 * 5, 12 * 16 * 16 + 4 * 24 * 16
    assert looped - output == 2 * (plain - output)
    assert lrt - output == 3 * (10 * (layer + 4 * 16 * 16) + 4 * 16 * sum(range(11)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thought_tokens": 1}, "--thought-tokens 1 needs --recurrence"),
        ({"recurrence": "ponder"}, "--recurrence ponder needs --thought-tokens"),
        ({"recurrence": "rnn"}, "--recurrence rnn: must be one of"),
        ({"loops": 0}, "--loops 0: must be"),
        ({**LRT, "loops": 2}, "--loops 2 cannot be combined with --recurrence lrt"),
        ({"no_kv_feedback": True}, "--no-kv-feedback needs --recurrence lrt"),
        ({**LRT, "no_cross_token_recurrence": True}, "recurrence needs --thought-tokens"),
        ({**LRT, "sample_thought_tokens": True}, "--sample-thought-tokens needs --thought-tokens"),
        ({**LRT, "thought_tokens": 5}, "--refinement-passes 4 must be at least --thought-tokens 5"),
    ],
)
def test_options_that_need_others(options, message):
    with pytest.raises(DepthplugError, match=message):
        resolve("depth_transformer", options)


@pytest.mark.parametrize(
    ("options", "own"), [(LRT, "--recurrence lrt"), ({"loops": 2}, "--loops 2")]
)
def test_refusals_name_both_flags(options, own):
    model, sample = model_of(**options), as_sample(BATCH)
    for other, attempt in {
        "--residual lns": lambda: model_of("lns", **options),
        "--halting": lambda: model_of(halting="geometric", **options),
        "--exit-untied": lambda: model_of(exit_untied=True, **options),
        "--latent-layers": lambda: model_of(latent_layers="encoder", **options),
        "--decoder-layerdrop": lambda: model_of(decoder_layerdrop=0.1, **options),
        "--arch depth_masked_lm": lambda: resolve(MASKED_LM, options),
        "--criterion nxm_loss": lambda: NxMCriterion(stub_task())(model, sample),
        "--criterion exit_oracle_loss": lambda: ExitOracleCriterion(stub_task())(model, sample),
        "--decoder-depth 2": lambda: model.at_depth(1, 2),
        "--exit-policy random": lambda: Plan(model, Policy(exit_policy="random")),
        "--draft-depth": lambda: Plan(model, draft=Draft(1)),
    }.items():
        with pytest.raises(DepthplugError, match=f"(?=.*{other})(?=.*{own}).* cannot be combined"):
            attempt()


def test_other_refusals():
    model, criterion = (
        model_of(**RECURRENT["thoughts"]),
        RefinementCriterion(stub_task(), False, 0, 2),
    )
    for message, attempt in {
        "--decode-thoughts 3.*--thought-tokens 2": lambda: model.with_thoughts(3),
        "--decode-thoughts 1.*without --sample-thought-tokens": lambda: model.with_thoughts(1),
        "--decode-thoughts -1: must be": lambda: model.with_thoughts(-1),
        "--interleaved-subsets 2.*--thought-tokens 2": lambda: criterion(model, as_sample(BATCH)),
        "subsets 2 needs --recurrence lrt": lambda: criterion(model_of(), as_sample(BATCH)),
    }.items():
        with pytest.raises(DepthplugError, match=message):
            attempt()


@torch.no_grad()
def test_with_a_shortlist_a_sentence_does_not_depend_on_its_batch():
    plan = Plan(model_of(**RECURRENT["thoughts"]), shortlist=random_shortlist())
    together = search([plan], BATCH.src_tokens, SearchOptions(beam=2), [4] * 5)
    for source, (found, _) in zip(BATCH.src_tokens, together, strict=True):
        (alone, _), *_ = search([plan], source[None], SearchOptions(beam=2), [4])
        assert (found.tokens, found.score) == (alone.tokens, pytest.approx(alone.score))
