import math
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import replace
from itertools import accumulate, pairwise, product

import pytest
import torch

from depthplug import DepthplugError
from depthplug.kernels import graphs
from depthplug.losses import draws, nxm
from depthplug.losses.cell_weights import parse_cell_weights
from depthplug.losses.draws import chances_of
from depthplug.losses.nxm import Batch, NxMLoss
from depthplug.nn.residuals import RESIDUALS
from tests.helpers import (
    PAD,
    assert_same_loss,
    design_model,
    exit_model,
    family_model,
    fixed_depth_loss,
    gradients,
    logits,
    random_batch,
    record_rows,
    small_model,
)

CELLS = list(product([1, 2, 3], repeat=2))
UNEVEN = "2+*=0,1+3=0,3+3=5,1+1=0.5"


@pytest.fixture
def model():
    return small_model(share_all_embeddings=True).double()


def loss_for(rules=None):
    return NxMLoss(parse_cell_weights(rules, 3, 3), smoothing=0.1)


@pytest.mark.parametrize("rules", [None, UNEVEN])
def test_exact_is_the_weighted_mean_of_separate_passes(model, rules):
    batch, loss = random_batch(), loss_for(rules)
    passes = {cell: fixed_depth_loss(model, batch, *cell) for cell in CELLS}
    expected = sum(loss.weights[n - 1][m - 1] * passes[n, m] for n, m in CELLS)
    result = loss.exact(model.encoder, model.decoder, batch, every_cell=True)
    torch.testing.assert_close(result.cell_losses.flatten(), torch.stack(list(passes.values())))
    skipping = loss.exact(model.encoder, model.decoder, batch)
    torch.testing.assert_close(result.loss, expected)
    assert_same_loss(model, skipping.loss, expected)
    assert torch.equal(skipping.cell_tokens > 0, torch.tensor(loss.weights) > 0)


@pytest.mark.parametrize(("mode", "decoder_passes"), [("exact", 3), ("sampled", 1)])
def test_layer_calls(model, mode, decoder_passes):
    encoder, decoder = record_rows(model.encoder.layers), record_rows(model.decoder.layers)
    getattr(loss_for(), mode)(model.encoder, model.decoder, random_batch())
    assert list(map(len, encoder)) == [1] * 3
    assert list(map(len, decoder)) == [decoder_passes] * 3


@pytest.mark.parametrize("mode", ["exact", "sampled"])
@pytest.mark.parametrize("cell", [(3, 3), (2, 1), (1, 2)])
def test_all_weight_on_one_cell_is_the_ordinary_loss(model, mode, cell):
    batch, (n, m) = random_batch(), cell
    expected = fixed_depth_loss(model, batch, n, m)
    higher = [*model.encoder.layers[n:], *model.decoder.layers[m:]]
    calls = record_rows(higher)
    loss = getattr(loss_for(f"*+*=0,{n}+{m}=1"), mode)(model.encoder, model.decoder, batch).loss
    torch.testing.assert_close(loss, expected)
    loss.backward()
    torch.testing.assert_close(
        {name: one.grad for name, one in model.named_parameters()}, gradients(model, expected)
    )
    assert not any(calls)
    assert not any(one.grad.any() for layer in higher for one in layer.parameters())


def every_point(weights, count, shifts=1):
    """One point for each different draw, with that draw's probability."""
    ends = accumulate(chances_of(weights, count))
    cuts = {round((end - shift / shifts) % 1, 12) for end in ends for shift in range(shifts)}
    return [((low + high) / 2, high - low) for low, high in pairwise(sorted({0, *cuts, 1}))]


def assert_unbiased(model, loss, batch, draws, count, passes):
    """`draws` prepares each different draw, and gives its probability."""
    total = nll = 0
    for share in draws:
        result = loss.sampled(*model.parts, batch, exits_per_token=count, passes=passes)
        assert result.cell_tokens.sum() == count * passes * batch.target.ne(PAD).sum()
        total, nll = total + share * result.loss, nll + share * result.nll
    exact = loss.exact(*model.parts, batch)
    assert_same_loss(model, total, exact.loss)
    torch.testing.assert_close(nll, exact.nll)


SAMPLES = [(3, 1), (3, 2), (1, 1), (2, 1), (1, 2)]


@pytest.mark.parametrize("rules", [None, UNEVEN])
@pytest.mark.parametrize(("count", "passes"), SAMPLES)
def test_sampled_averaged_over_all_shuffles_is_exact(model, rules, count, passes, monkeypatch):
    loss = loss_for(rules)
    assert draws._with_fixed_counts(tuple(map(tuple, loss.weights)), 5, passes, count)

    def shifts():
        for pair in product(range(5), repeat=2):
            orders = [torch.arange(5).roll(one) for one in pair]
            monkeypatch.setattr(nxm, "shuffled", lambda *_, orders=orders: orders.pop())
            yield 1 / 25

    assert_unbiased(model, loss, random_batch(5), shifts(), count, passes)


@pytest.mark.parametrize("rules", [None, UNEVEN])
@pytest.mark.parametrize(("count", "passes"), SAMPLES)
def test_one_sentence_averaged_over_all_points_is_exact(model, rules, count, passes, monkeypatch):
    loss = loss_for(rules)
    weights = torch.tensor(loss.weights, dtype=torch.float64)
    rows = every_point(weights.sum(dim=1).tolist(), passes)
    columns = every_point(weights.sum(dim=0).tolist(), count, passes)

    def points():
        for (row, row_share), (column, column_share) in product(rows, columns):
            at_points(monkeypatch, row, column)
            yield row_share * column_share

    assert_unbiased(model, loss, random_batch(1), points(), count, passes)


def at_points(monkeypatch, *points):
    monkeypatch.setattr(nxm, "shuffled", lambda count, _: torch.arange(count))
    monkeypatch.setattr(torch, "rand", lambda *_, **__: torch.tensor(points, dtype=torch.float64))


@pytest.mark.parametrize("mode", ["exact", "sampled"])
def test_padding_with_the_weight_zero_changes_nothing(model, mode, monkeypatch):
    batch, loss, found = random_batch(), replace(loss_for(UNEVEN), distillation=0.3), []
    for is_gpu in False, True:
        monkeypatch.setattr(graphs, "is_gpu", lambda _, is_gpu=is_gpu: is_gpu)
        torch.manual_seed(0)
        result = getattr(loss, mode)(*model.parts, batch)
        found.append((*result, gradients(model, result.loss)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(("rules", "passes"), [(None, 3), (UNEVEN, 2), (None, 7)])
def test_a_pass_for_each_depth_is_exact_and_encodes_once(model, rules, passes):
    batch, loss = random_batch(), loss_for(rules)
    exact = loss.exact(model.encoder, model.decoder, batch)
    calls = record_rows(model.encoder.layers)
    sampled = loss.sampled(model.encoder, model.decoder, batch, passes=passes)
    assert_same_loss(model, sampled.loss, exact.loss)
    assert calls == [[len(batch.target)]] * 3


def test_a_sentence_runs_no_layer_above_its_exit(model):
    encoder, decoder = record_rows(model.encoder.layers), record_rows(model.decoder.layers)
    loss_for().sampled(model.encoder, model.decoder, random_batch(6), exits_per_token=1)
    assert encoder == decoder == [[6], [4], [2]]


@pytest.mark.parametrize("design", [*RESIDUALS, "relative positions"])
def test_each_sentence_has_the_exits_of_the_whole_batch(design):
    model = (design_model(design) if design in RESIDUALS else family_model()).double()
    batch, depths = random_batch(4), torch.tensor([[1, 2, 1, 1], [3, 3, 2, 1]])
    given = batch.prev_output_tokens, model.encoder(batch.src_tokens)
    every = torch.stack(model.decoder.decode(*given, [1, 2, 3]))
    found = model.decoder.decode_each(*given, tuple(map(tuple, depths.tolist())))
    torch.testing.assert_close(found, every[depths - 1, torch.arange(4)])


@pytest.mark.parametrize("kind", ["tied", "untied", "biased"])
@pytest.mark.parametrize(("mode", "chunk_rows"), [("exact", None), ("exact", 4), ("sampled", 7)])
def test_distillation_mixes_the_deepest_cells_prediction_into_the_target(kind, mode, chunk_rows):
    model = exit_model(untied=kind == "untied", share_all_embeddings=True)
    model, batch = (family_model() if kind == "biased" else model).double(), random_batch()
    loss = replace(loss_for(UNEVEN), distillation=0.4, chunk_rows=chunk_rows)
    teacher, expected = logits(model, batch).detach().softmax(dim=1), 0
    for n, m in CELLS:
        share = 0.4 * ((n, m) != (3, 3))
        soft = -(teacher * logits(model.at_depth(n, m), batch).log_softmax(dim=1)).sum()
        mixed = (1 - share) * fixed_depth_loss(model, batch, n, m) + share * soft
        expected = expected + loss.weights[n - 1][m - 1] * mixed
    options = {"passes": 3} if mode == "sampled" else {}
    found = getattr(loss, mode)(model.encoder, model.decoder, batch, **options)
    assert_same_loss(model, found.loss, expected)
    plain = loss_for(UNEVEN).exact(model.encoder, model.decoder, batch)
    torch.testing.assert_close(found.cell_losses[0, 0], plain.cell_losses[0, 0])


@pytest.mark.parametrize("narrow", ["autocast", "half"])
def test_distillation_in_narrow_formats_trains_every_parameter(narrow):
    model, batch = small_model().train(), random_batch()
    loss = replace(loss_for(), distillation=0.5)
    expected = gradients(model, loss.exact(model.encoder, model.decoder, batch).loss)
    model = model.half() if narrow == "half" else model
    with torch.autocast("cpu", enabled=narrow == "autocast"), torch.device("meta"):
        total = loss.exact(model.encoder, model.decoder, batch).loss
    assert model.decoder.layers[0].training
    for name, found in gradients(model, total).items():
        assert (found - expected[name]).norm() < 0.3 * expected[name].norm() + 0.05, name


def test_every_cell_is_drawn_and_heavy_ones_more_often(model):
    torch.manual_seed(0)
    given = model.encoder, model.decoder, random_batch(300)
    tokens = loss_for("3+*=8").sampled(*given, exits_per_token=1).cell_tokens
    assert tokens.all()
    assert (tokens[2].sum() / tokens.sum()).item() == pytest.approx(0.8, abs=0.05)


def test_the_sampled_loss_reads_no_depth_from_the_device(monkeypatch):
    """On the meta device, reading any value fails."""
    model, batch = (
        small_model().train().to("meta"),
        Batch(*(one.to("meta") for one in random_batch())),
    )
    monkeypatch.setattr(graphs, "is_gpu", lambda _: True)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It knows no meta.
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    result = loss_for().sampled(model.encoder, model.decoder, batch, exits_per_token=2, passes=2)
    assert result.loss.is_meta


def test_passes_share_out_the_depths_and_exits(model):
    given = model.encoder, model.decoder, random_batch(1)
    drawn = loss_for().sampled(*given, exits_per_token=1, passes=3).cell_tokens > 0
    assert drawn.sum(dim=0).tolist() == drawn.sum(dim=1).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [(None, [1.386294, 1.732868, 1.039721]), ("2+2=5", [1.039721, 1.732868, 0.808672])],
)
def test_the_worked_example(rules, expected, monkeypatch):
    """Stand-in stacks give the gold token the probability 2^(n + m - 5)."""

    def exit_state(n, m):
        gold = 2.0 ** (n + m - 5)
        return torch.tensor([[[math.log(gold), math.log(1 - gold)]]])

    layers = torch.nn.ModuleList()
    encoder = Namespace(
        encode=lambda _, depths: depths,
        encode_each=lambda _, d: Namespace(select=lambda _: d[0][0]),
        layers=layers,
    )
    decoder = Namespace(
        decode=lambda _, n, depths: [exit_state(n, m) for m in depths],
        decode_each=lambda _, n, depths: torch.stack([exit_state(n, m) for (m,) in depths]),
        classifier=lambda _: torch.eye(2),
        config=Namespace(untied_exits=False, layers=2),
        layers=layers,
        pad=PAD,
        dtype=torch.float32,
    )
    batch, loss = Batch(*[torch.tensor([[0]])] * 3), NxMLoss(parse_cell_weights(rules, 2, 2))
    sampled = []
    for point in 0.1, 0.9:  # one for each encoder depth
        at_points(monkeypatch, point, point)
        sampled.append(loss.sampled(encoder, decoder, batch))
    found = [result.loss.item() for result in (loss.exact(encoder, decoder, batch), *sampled)]
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("left_pad_target", [False, True])
def test_extra_padding_changes_nothing(model, left_pad_target):
    plain, padded = random_batch(), random_batch(extra_padding=3, left_pad_target=left_pad_target)
    losses = [loss_for().exact(model.encoder, model.decoder, one).loss for one in (padded, plain)]
    assert_same_loss(model, *losses)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("4+1=1", "encoder depth 4 is not in 1 to 3"),
        ("1+0=1", "decoder depth 0"),
        ("1,2,3", "not of the form"),
        ("1+1=-1", "0 or more"),
        ("1+1=nan", "0 or more"),
        ("1+1=x", "0 or more"),
        ("*+*=0", "at least one cell"),
    ],
)
def test_bad_weights_are_refused(rules, message):
    with pytest.raises(DepthplugError, match=f"--nxm-weights.*{message}"):
        parse_cell_weights(rules, 3, 3)


@pytest.mark.parametrize(
    ("layers", "cells"),
    [
        ((6, 6), {(6, 1): 0.9025 / 11, (6, 2): 5.415 / 11, (6, 6): 3.61 / 11}),
        ((6, 6), {(6, 3): 0.0475 / 3, (1, 2): 0.057 / 11}),
        ((1, 12), {(1, 1): 0.95 / 11, (1, 4): 5.7 / 11, (1, 12): 3.8 / 11}),
        ((2, 2), {(2, 1): 0.57, (2, 2): 0.38}),
        ((1, 1), {(1, 1): 1}),
    ],
)
def test_focused_weights_favour_few_cells_and_leave_out_none(layers, cells):
    weights = torch.tensor(parse_cell_weights("focused", *layers))
    assert weights.sum() == pytest.approx(1)
    assert weights.min() > 0
    assert {(n, m): weights[n - 1, m - 1].item() for n, m in cells} == pytest.approx(cells)
