"""Decoding in which each hypothesis has its own exit."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from depthplug import DepthplugError
from depthplug.losses.adaptive import AdaptiveLoss
from depthplug.losses.exits import Batch
from depthplug.nn.cache import Places
from depthplug.search.batch import search
from depthplug.search.exit_rules import Drawn
from depthplug.search.flops import DecoderCost
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from depthplug.search.selector import cheapest_cells
from tests.helpers import EOS, PAD, exit_model, random_batch

SELECTOR = torch.randn(9, 17, generator=torch.Generator().manual_seed(3)).mul(2).tolist()
CASES = {
    "confidence": (None, {"exit_policy": "confidence", "exit_thresholds": 0.2}),
    "geometric": ("geometric", {"exit_policy": "learned"}),
    "multinomial": ("multinomial", {"exit_policy": "learned"}),
    "sequence": ("sequence", {"exit_policy": "learned"}),
    "selector": (None, {"exit_policy": "selector", "selector": SELECTOR, "exit_thresholds": 0.9}),
}


def decode(model, tokens, beam=3, temperature=1.0, **policy):
    options = SearchOptions(beam=beam, temperature=temperature)
    return search([Plan(model, Policy(**policy))], tokens, options, [7] * len(tokens))


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert [(one.tokens, one.exits, one.encoder_depth) for one in ours] == [
            (one.tokens, one.exits, one.encoder_depth) for one in theirs
        ]
        assert [one.score for one in ours] == pytest.approx([one.score for one in theirs], abs=1e-4)


@pytest.mark.parametrize(("pre", "untied"), [(True, False), (False, True)])
@settings(max_examples=25)
@given(seed=st.integers(0, 1000))
@torch.no_grad()
def test_any_forced_path_gives_the_logits_of_mixed_training(pre, untied, seed):
    model = exit_model(untied=untied, decoder_normalize_before=pre).double()
    torch.manual_seed(seed)
    decoder, source, paths = model.decoder, model.encoder(random_batch(3).src_tokens), []
    scorer, fed = Plan(model, Policy(exit_policy="random")).scorer(3, 2), []
    scorer.admit([0, 1, 2], source, Drawn(3, lambda _: paths.pop(0)))
    for layer in decoder.layers:
        layer.activation_dropout.register_forward_pre_hook(
            lambda _, rows: fed.append(rows[0][..., 0].numel())
        )
    written, exits = torch.full((3, 2, 1), EOS), torch.zeros(3, 2, 0, dtype=torch.long)
    rows, history = torch.arange(3), torch.arange(12).view(6, 2).t().repeat(3, 1, 1)
    for position in range(6):
        low, high = torch.randint(1, 4, (2,)).sort().values.tolist()
        paths.append(step := torch.randint(low, high + 1, (len(rows), 2)))
        fed.clear()
        places = Places(torch.full((len(rows), 1), position), position + 1, rows, history)
        cached = scorer.step(written[:, :, -1], places).flatten(0, 1)
        assert fed == [count for n in (1, 2, 3) if (count := int((step >= n).sum()))]
        assert step.eq(scorer.exits).all()

        exits = torch.cat([exits, step[:, :, None]], dim=2)
        repeated = source.select(rows.repeat_interleave(2))
        states = decoder.decode_path(written.flatten(0, 1), repeated, exits.flatten(0, 1))[:, -1]
        pairs = zip(states, step.flatten().tolist(), strict=True)
        whole = torch.stack([decoder.classifier(depth) @ state for state, depth in pairs])
        torch.testing.assert_close(cached, whole)

        kept = torch.randperm(len(rows))[: max(len(rows) - int(torch.rand(()) < 0.3), 1)]
        rows, parents = rows[kept], torch.randint(2, (len(kept), 2))
        history[rows, :, : position + 1] = history[rows[:, None], parents, : position + 1]
        written, exits = written[kept[:, None], parents], exits[kept[:, None], parents]
        written = torch.cat([written, torch.randint(4, 40, (*parents.shape, 1))], dim=2)


@pytest.mark.parametrize("name", ["confidence", "learned"])
@pytest.mark.parametrize(("thresholds", "depth"), [(1, 3), (0, 1), ([1, 0], 2), (1e-30, 1)])
@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_extreme_thresholds_give_a_fixed_depth(name, thresholds, depth, temperature):
    model, tokens = exit_model("geometric", untied=True), random_batch().src_tokens
    shared = {"encoder_depth": 2, "temperature": temperature}
    found = decode(model, tokens, exit_policy=name, exit_thresholds=thresholds, **shared)
    assert_same(found, decode(model, tokens, decoder_depth=depth, **shared))
    assert {one for best in found for one in best[0].exits} == {depth}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("beam", [1, 3])
def test_a_batch_gives_what_each_sentence_gives_alone(case, beam):
    (halting, policy), tokens = CASES[case], random_batch(8).src_tokens
    model = exit_model(halting).double()
    found = decode(model, tokens, beam, **policy)
    assert_same(found, [decode(model, row[row != PAD][None], beam, **policy)[0] for row in tokens])
    assert len({depth for best in found for depth in best[0].exits}) > 1


@pytest.mark.parametrize("case", ["confidence", "geometric", "multinomial", "sequence"])
@torch.no_grad()
def test_each_output_has_the_exits_and_scores_that_its_policy_implies(case):
    (halting, policy), tokens = CASES[case], random_batch(4).src_tokens
    model = exit_model(halting).double()
    decoder = model.decoder
    for row, found in zip(tokens, decode(model, tokens, **policy), strict=True):
        source = model.encoder(row[None])
        for one in found:
            inputs, path = torch.tensor([[EOS, *one.tokens[:-1]]]), torch.tensor([one.exits])
            states = [decoder.decode_path(inputs, source, path.clamp(max=n)) for n in (1, 2, 3)]
            scores = decoder.classify(torch.cat(states)).log_softmax(dim=2)
            totals = scores[2, range(len(one.tokens)), one.tokens].cumsum(dim=0)
            assert totals.tolist() == pytest.approx(one.totals, abs=1e-4)
            if halting is None:
                sure = scores.amax(dim=2).exp().gt(0.2).index_fill(0, torch.tensor(2), True)
                expected = sure.int().argmax(dim=0) + 1
            else:
                expected = decoder.halting.choose(decoder.halting.log_probs(states, source))[0]
            assert expected.expand(len(one.exits)).tolist() == one.exits


def test_the_selector_decodes_each_sentence_at_its_cell():
    model, tokens = exit_model().double(), random_batch(8).src_tokens
    found = decode(model, tokens, **CASES["selector"][1])
    cells = [(best[0].encoder_depth, best[0].exits[0]) for best in found]
    assert min(len(set(depths)) for depths in zip(*cells, strict=True)) > 1
    expected = [
        decode(model, row[None], encoder_depth=n, decoder_depth=m)[0]
        for row, (n, m) in zip(tokens, cells, strict=True)
    ]
    assert_same(found, expected)


def test_the_selector_takes_the_cheapest_sure_cell_or_else_the_deepest():
    chances = torch.tensor([[[0.4, 0.9, 0.9], [0.6, 0.9, 0.9]], [[0.1, 0.5, 0.2], [0.1, 0.2, 0.3]]])
    assert [one.tolist() for one in cheapest_cells(chances, 0.5)] == [[2, 2], [1, 3]]


def test_random_exits_follow_the_seed_and_the_ceiling():
    model, tokens = exit_model(), random_batch(8).src_tokens

    def exits(**policy):
        return [best[0].exits for best in decode(model, tokens, 1, exit_policy="random", **policy)]

    assert exits() == exits() != exits(seed=2)
    assert set().union(*exits()) == {1, 2, 3}
    assert set().union(*exits(decoder_depth=2)) == {1, 2}


@pytest.mark.parametrize(
    ("method", "exits", "expected"),
    [
        ("fixed", [3, 3], [2768, 1664]),
        ("geometric", [1, 2], [1112, 1600]),
        ("confidence", [1, 2], [1104, 1664]),
        ("multinomial", [1, 2], [1128, 1608]),
        ("sequence", [1, 1], [1128, 736]),
    ],
)
def test_flops_of_the_worked_example(method, exits, expected):
    cost = DecoderCost(width=4, source_width=8, ffn_width=16, types=10, layers=3, method=method)
    first = cost.flops(exits[:1], 3)
    assert [first, cost.flops(exits, 3) - first] == expected


def train_and_decode(model, batch, policy):
    loss = AdaptiveLoss(weights=[1 / 3] * 3, gamma=0.5, sigma=1, oracle="likelihood")
    source, paths = model.train().encoder(batch.src_tokens), batch.target[None] % 3 + 1
    total = loss.aligned(model.decoder, source, batch).loss
    total = total + loss.mixed(model.decoder, source, batch, paths).loss
    total.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    model.prepare_for_inference_()
    return total.item(), decode(model, batch.src_tokens, **policy)


@pytest.mark.parametrize("case", [*CASES, "random"])
def test_device_and_dtype_come_from_the_inputs(case):
    (halting, policy), batch = CASES.get(case, (None, {"exit_policy": case})), random_batch()
    expected, model = (
        train_and_decode(exit_model(halting, True), batch, policy),
        exit_model(halting, True),
    )
    with torch.device("meta"):
        assert train_and_decode(model, batch, policy) == expected
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for dtype in torch.float16, torch.bfloat16:
        model = exit_model(halting, True).to(device, dtype)
        total, _ = train_and_decode(model, Batch(*(one.to(device) for one in batch)), policy)
        assert total == pytest.approx(expected[0], rel=0.05)


@pytest.mark.parametrize(
    ("halting", "policy", "message"),
    [
        (None, {"exit_policy": "learned"}, "this checkpoint has no halting classifier"),
        (None, {"exit_policy": "clever"}, "--exit-policy clever: must be one of fixed, "),
        (None, {"exit_policy": "confidence"}, "confidence needs --exit-thresholds"),
        (None, {"exit_policy": "selector"}, "needs a --policy-file from `depthplug selector`"),
        (None, {"exit_policy": "selector", "selector": [[1.0]]}, "9 cells of 17 weights"),
        (None, {"exit_thresholds": 0.5}, "--exit-thresholds needs --exit-policy"),
        (None, {"model": {"decoder_layers": 6}}, "decoder_layers 6, but this one has 3"),
        ("geometric", {"exit_thresholds": "0.1,0.2,0.3"}, "has 3 values, but needs 1, or 2"),
        ("geometric", {"exit_thresholds": "0.5,1.1"}, "0.5,1.1: must be numbers from 0 to 1"),
        ("geometric", {"exit_thresholds": "nan"}, "nan: must be numbers from 0 to 1"),
        ("geometric", {"exit_thresholds": "0.5;0.6"}, "must be numbers from 0 to 1"),
        ("multinomial", {"exit_thresholds": 0.5}, "multinomial classifier takes none"),
    ],
)
def test_a_policy_that_cannot_be_served_is_refused(halting, policy, message):
    with pytest.raises(DepthplugError, match=message):
        Plan(
            exit_model(halting),
            Policy(**{"exit_policy": "learned" if halting else "fixed", **policy}),
        )
