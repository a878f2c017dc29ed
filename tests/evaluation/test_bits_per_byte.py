import json
import math

import pytest
import torch

from depthplug.evaluation.perplexity import perplexity
from depthplug.evaluation.teacher_forcing import text_batches
from depthplug.models.architecture import resolve
from depthplug.models.dictionaries import build_dictionaries
from depthplug.models.language_model import DepthLM
from depthplug.nn.presets import LM
from depthplug.text.pipeline import Pipeline
from depthplug.text.vocabulary import Vocabulary


def bits(lines, end, mode="none"):
    """Of a model that gives € a quarter, é an eighth and the end of sentence `end`."""
    words = "€ 1\né 1\n"
    vocabulary = Vocabulary(
        source_lang="fr",
        target_lang="fr",
        source_dictionary=words,
        target_dictionary=words,
        pipeline=Pipeline(),
    )
    options = resolve(LM, {"decoder_layers": 1, "decoder_embed_dim": 8})
    model = DepthLM.from_options(options, *build_dictionaries(vocabulary)).eval()
    chances = torch.tensor([*[(5 / 8 - end) / 3] * 4, 1 / 4, 1 / 8])
    chances[2] = end
    with torch.no_grad():
        model.decoder.layer_norm.weight.zero_()
        model.decoder.layer_norm.bias.fill_(1 / 8)
        model.decoder.output_projection.weight.copy_(chances.log()[:, None])
    task = {"tokens_per_sample": 3, "sample_break_mode": mode}
    found = perplexity(model, text_batches(model, vocabulary, task, lines), "the text")
    return found["bytes"], round(found["bits_per_byte"], 5)


@pytest.mark.parametrize("end", [0.01, 0.5])
@pytest.mark.parametrize("mode", ["none", "eos"])
def test_special_tokens_count_in_neither_sum(end, mode):
    assert bits(["€", "é"], end, mode) == (5, 1)
    assert bits(["€", "", "unknown", " é "] * 700, end, mode) == (3500, 1)
    assert bits(["€ é"], end, mode) == (6, round(5 / 6, 5))


def test_the_bytes_are_the_texts_and_not_the_subwords(checkpoint, corpus, cli, tmp_path):
    text = "--source", corpus / "test.en", "--reference", corpus / "test.de"
    printed = cli("score", checkpoint, *text, "--out", tmp_path / "score.json")
    score, raw = (
        json.loads((tmp_path / "score.json").read_text()),
        (corpus / "test.de").read_bytes(),
    )
    assert score["bytes"] == len(raw) - raw.count(b"\n")
    assert (
        0.5
        < score["bits_per_byte"] * score["bytes"] * math.log(2) / score["nll"] / score["tokens"]
        < 1
    )
    assert f"({score['bits_per_byte']:.4f} bits per byte)" in printed


def test_each_line_gets_its_own_score(cli, cli_error, checkpoint, corpus, tmp_path):
    sides = {x: (corpus / f"test.{x}").read_text("utf-8").splitlines()[:4] for x in ("de", "en")}

    def scored(places, *flags):
        for lang, lines in sides.items():
            (tmp_path / lang).write_text("".join(f"{[*lines, ''][x]}\n" for x in places), "utf-8")
        files = "--source", tmp_path / "de", "--reference", tmp_path / "en"
        return cli("score", checkpoint, *files, "--decoder-depth 2", *flags)

    rows = [one.split("\t") for one in scored([0, 4, 1, 2, 3, 4, 0], "--per-line").splitlines()]
    assert rows[1] == rows[5] == ["inf", "0"]
    for place, (nats, tokens) in enumerate([rows[6], *rows[2:5]]):
        scored([place], "--out", tmp_path / "score.json")
        alone = json.loads((tmp_path / "score.json").read_text())
        assert (float(nats), int(tokens)) == (
            pytest.approx(alone["nll"], abs=2e-4),
            alone["tokens"],
        )
    assert "--reference" in cli_error("score", checkpoint, "--per-line")
