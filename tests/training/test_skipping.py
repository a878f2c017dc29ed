"""`depthplug retrofit --minutes 0`, and the routes that it gives a model."""

import json
import math
from dataclasses import replace

import pytest
import torch

import depthplug
from depthplug import DepthplugError
from depthplug.formats.folder import write_folder
from depthplug.losses.exits import Batch
from depthplug.training import skipping
from depthplug.training.divergence import Divergence, all_layers
from depthplug.translator.loading import Stock, load_translator
from tests.helpers import (
    block_model,
    fairseq_train,
    lines_of,
    random_batch,
    small_model,
    write_lines,
)

SHORT = {"max_len_b": 12, "warn": False, "bare": True}
ROUTES = {"encoder": ((2,),), "decoder": ((3,), (1, 3))}


def with_only(model, routes):
    """Its stacks have only those layers, as their lowest."""
    for stack, route in zip(model.parts, routes, strict=True):
        weights = [
            {k: x.clone() for k, x in stack.layers[n - 1].state_dict().items()} for n in route
        ]
        for layer, own in zip(stack.layers, weights, strict=False):
            layer.load_state_dict(own)
    return model


def save(path, out, change):
    plain = load_translator(path, Stock(), packed=False).for_pair("de", "en")
    change(plain.model)
    out.mkdir()
    write_folder(plain.model, plain.vocabulary, out)
    return out


def add_routes(model):
    model.adopt(replace(model.traits, routes=ROUTES))


def test_the_chain_skips_what_costs_least_for_its_time():
    costs, calls = ({1: 9, 2: 1, 3: 4}, {1: 60, 2: 2, 3: 6}), []

    def divergence(routes):
        calls.append(routes)
        return sum(
            x
            for own, kept in zip(costs, routes, strict=True)
            for n, x in own.items()
            if n not in kept
        )

    assert list(skipping.chain(divergence, ((1, 2, 3), (1, 2, 3)))) == [
        (((1, 2, 3), (1, 3)), 2),
        (((1, 3), (1, 3)), 3),
        (((1, 3), (1,)), 9),
        (((1,), (1,)), 13),
    ]
    assert len(calls) == 6 + 3


def test_the_divergence_is_that_of_a_model_with_only_those_layers():
    batch, routes = random_batch(), ((1, 3), (2, 3))
    inputs, real = (batch.src_tokens, None, batch.prev_output_tokens), batch.target.ne(1)
    with torch.no_grad():
        models = small_model(), with_only(small_model(), routes).at_depth(2, 2)
        full, cut = (one(*inputs)[0][real].log_softmax(1) for one in models)
        found = Divergence(models[0], [Batch(inputs[0], inputs[2], batch.target)])
        assert found(routes) == pytest.approx(
            (full.exp() * (full - cut)).sum(1).mean().item(), rel=1e-4
        )
        assert found(all_layers(models[0])) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("name", ["t5", "marian"])
def test_a_route_decodes_drafts_and_exports_as_its_layers_alone(
    cli, published, sources, tmp_path, name
):
    folder = save(published(name), tmp_path / "routed", add_routes)
    routed = depthplug.load(folder).for_pair("de", "en")
    original, lines = depthplug.load(published(name)).for_pair("de", "en"), sources[:4]
    assert routed.translate(lines, **SHORT) == original.translate(lines, **SHORT)
    routes = ROUTES["encoder"][0], ROUTES["decoder"][1]

    def as_lowest(model):
        with_only(model, routes).adopt(replace(model.traits, only_depths={}))

    depths = {"encoder_depth": 1, "decoder_depth": 2, "nbest": 2, "beam": 2, **SHORT}
    expected = depthplug.load(save(published(name), tmp_path / "lowest", as_lowest))
    expected = expected.for_pair("de", "en")
    assert routed.translate(lines, **depths) == expected.translate(lines, **depths)
    for depth, draft in (3, 1), (3, 2), (2, 1):
        greedy = {"beam": 1, "decoder_depth": depth, "no_repeat_ngram_size": 0, **SHORT}
        assert routed.translate(lines, draft_depth=draft, **greedy) == routed.translate(
            lines, **greedy
        )
    cli(
        "export --format depthplug --encoder-depth 1 --decoder-depth 2",
        folder,
        "--out",
        tmp_path / "cut",
    )
    cut = depthplug.load(tmp_path / "cut").for_pair("de", "en")
    for m in 1, 2:
        cell = {"encoder_depth": 1, "decoder_depth": m, **SHORT}
        assert cut.translate(lines, **cell) == routed.translate(lines, **cell)
    absent = json.loads((tmp_path / "cut/model.json").read_text())["absent"]
    assert absent == ["encoder.layers.0.", "decoder.layers.1."]
    with pytest.raises(DepthplugError, match="every exit"):
        routed.translate(lines, exit_policy="random")


def test_a_block_takes_the_place_of_a_route_only_for_the_whole_encoder():
    model = block_model()
    routes = {"encoder": ((1, 3),), "decoder": ((1, 2, 4),)}
    model.adopt(replace(model.traits, only_depths={"decoder": (4,)}, routes=routes))
    assert model.at_depth(3, 3).decoder.route[1:] == model.decoder.blocks.at(3)
    assert [one.index for one in model.at_depth(2, 3).decoder.route] == [0, 1, 3]
    assert [model.offers(n, 1) for n in (2, 3)] == [False, True]


def test_a_models_own_depths_need_no_routes():
    model = small_model()
    skipping.adopt(model, [((1, 2, 3), (1, 2)), ((1, 3), (1, 2))])
    assert model.traits.routes == {"encoder": ((1, 3),)}


def test_the_command_trains_nothing(
    cli, cli_error, monkeypatch, published, corpus, sources, tmp_path
):
    text = write_lines(tmp_path / "text", lines_of(corpus / "train.de")[:30])
    reference = write_lines(tmp_path / "reference", lines_of(corpus / "train.en")[:30])
    folder, out = published("t5"), tmp_path / "out"
    assert "retrofit --minutes 0" in cli_error(
        "translate -t en --encoder-depth 1 --input", text, folder
    )
    command = (
        "retrofit -t en --minutes 0",
        folder,
        "--text",
        text,
        "--reference",
        reference,
        "--out",
        out,
    )
    monkeypatch.setattr(skipping, "MOST_DIVERGENCE", -1)
    assert "needs all of its layers" in cli_error(*command)
    assert not out.exists()
    monkeypatch.setattr(skipping, "MOST_DIVERGENCE", math.inf)
    assert "\n1+1 " in cli(*command)
    cells = json.loads((out / "grid/grid.json").read_text())["cells"]
    assert sorted(one["encoder_depth"] + one["decoder_depth"] for one in cells) == [2, 3, 4, 5]
    flexible, original = depthplug.load(out), depthplug.load(folder, target_lang="en")
    assert flexible.translate(sources, **SHORT) == original.translate(sources, **SHORT)
    assert [list(one.depths) for one in flexible.model.parts] == [[1, 2], [1, 2, 3]]
    few = [write_lines(tmp_path / f"few.{x.name}", lines_of(x)[:2]) for x in (text, reference)]
    goal = "--max-bleu-loss 100 --beam 1 --precision fp32 --max-len-b 2 --latency-lines 0"
    cli("tune", out, "--source", few[0], "--reference", few[1], goal, "--out", tmp_path / "best")
    assert flexible.translate(sources[:1], policy_file=tmp_path / "best/policy.json", **SHORT)
    record = json.loads((out / "model.json").read_text())
    (out / "model.json").write_text(json.dumps(record | {"routes": {"decoder": [[3, 1]]}}))
    assert "its routes are not those of its layers" in cli_error("translate --input", text, out)


def test_further_training_drops_the_routes(checkpoint, data, tmp_path):
    folder = save(checkpoint, tmp_path / "routed", add_routes)
    flags = "--task depth_translation --arch depth_transformer --criterion nxm_loss"
    trained = fairseq_train(data, tmp_path, flags, "--finetune-from-model", folder)
    assert not depthplug.load(trained).model.traits.routes


def test_a_stock_checkpoint_that_is_cut_short_tells_of_it_once(
    stock_checkpoint, data, translator, sources, caplog
):
    stock = depthplug.load(stock_checkpoint, data=data)
    for model, depths in (translator, [1]), (stock, [None, 3]), (stock, [1, 2]):
        assert "--minutes 0" not in caplog.text
        for depth in depths:
            model.translate(sources[:1], decoder_depth=depth, max_len_b=3)
    assert caplog.text.count("retrofit --minutes 0") == 1
