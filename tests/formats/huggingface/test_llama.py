"""Published language models against transformers."""

import json
import math

import pytest
import torch
import transformers as hf

from depthplug.evaluation.teacher_forcing import text_batches
from depthplug.formats.opening import read_model
from depthplug.text.lines import read_lines
from depthplug.translator.loading import load_monolingual
from tests.formats.huggingface.models import LANGUAGE_MODELS, save_language_model
from tests.helpers import write_lines

TEXT = ["A dog runs.", "", "  Größe: <s> 12 m²", "The end"]


@pytest.fixture
def saved(corpus, tmp_path):
    return lambda name: (save_language_model(name, tmp_path / "model", corpus), tmp_path / "model")


@torch.no_grad()
def assert_as_transformers(theirs, path, lines, tolerance):
    """Returns the tokens of the text, with any start symbol."""
    checkpoint = read_model(path)
    own = str(checkpoint.path / "tokenizer.json")
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_file=own, split_special_tokens=True)
    tokens = torch.tensor([tokenizer("".join(f"{one}\n" for one in lines)).input_ids])
    model, vocabulary = load_monolingual(checkpoint, "cpu")
    (batch,) = text_batches(model, vocabulary, checkpoint.task, lines)
    assert torch.equal(batch.target - 4, tokens[:, 1:])
    found = model(**batch.inputs)[0].log_softmax(dim=2)[:, :, 4:]
    expected = theirs(tokens[:, :-1]).logits.log_softmax(dim=2)
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)
    return tokens


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_log_probabilities_and_the_score_are_those_of_transformers(name, saved, cli, tmp_path):
    theirs, folder = saved(name)
    tokens = assert_as_transformers(theirs, folder, TEXT * 3, 1e-4)
    text = write_lines(tmp_path / "text", TEXT * 3)
    cli("score", folder, "--input", text, "--out", tmp_path / "score.json")
    found = json.loads((tmp_path / "score.json").read_text())
    assert found["nll"] == pytest.approx(theirs(tokens, labels=tokens).loss.item(), abs=1e-4)
    assert found["bytes"] == text.stat().st_size - ("llama" not in name)  # The first token is "A".
    bits = found["nll"] * found["tokens"] / math.log(2)
    assert found["bits_per_byte"] == pytest.approx(bits / found["bytes"])


def test_the_real_smollm2(smollm2, real_data):
    theirs = hf.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    lines = list(read_lines(real_data / "wmt/newstest2017.en-de.en.gz"))[:6]
    assert_as_transformers(theirs, smollm2, [*lines, *TEXT], 1e-3)


@pytest.mark.parametrize("name", ["llama", "qwen2"])
def test_short_samples_score_every_token_once(name, saved, cli, tmp_path):
    (_, folder), found = saved(name), []
    for size in 7, 1000:
        flags = "--tokens-per-sample", size, "--out", tmp_path / "score.json"
        cli("score", folder, "--input", write_lines(tmp_path / "text", TEXT * 3), *flags)
        found.append(json.loads((tmp_path / "score.json").read_text()))
    short, whole = found
    assert (short["tokens"], short["bytes"]) == (whole["tokens"], whole["bytes"])
    assert short["nll"] != whole["nll"]


def test_it_skips_the_layer_that_writes_nothing(saved, cli, cli_error, corpus, tmp_path):
    (_, folder), text, out = saved("llama 3.2"), corpus / "valid.en", tmp_path / "out"
    assert "retrofit --minutes 0" in cli_error(
        "score", folder, "--input", text, "--decoder-depth 3"
    )
    command = "retrofit", folder, "--out", out, "--text"
    assert "pass --minutes 0" in cli_error(*command, text)
    assert "needs 1000" in cli_error(*command, write_lines(tmp_path / "few", TEXT), "--minutes 0")
    assert "--decoder-depth 3" in cli(*command, corpus / "train.en", "--minutes 0")
    assert json.loads((out / "model.json").read_text())["routes"]["decoder"][-1] == [1, 2, 4]
    whole = cli("score", folder, "--input", text)
    assert cli("score", out, "--input", text) == whole
    assert cli("score", out, "--input", text, "--decoder-depth 3") == whole.replace("4 la", "3 la")
    few = write_lines(tmp_path / "few", TEXT)
    cli("probe", out, "--input", few, "--out", tmp_path / "probes")
    probed = json.loads((tmp_path / "probes/probe.json").read_text())["stacks"]["decoder"]
    assert [abs(one) < 1e-6 for one in probed["pruning_loss"]] == [False, False, True, False]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4}}, "rotary positions (yarn)"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "does not predict the next"),
        ({"quantization_config": {}}, "quantised"),
        ({}, "is a language model, but a translation model is needed"),
    ],
)
def test_what_it_cannot_do_is_named(saved, cli_error, tmp_path, changes, cause):
    _, folder = saved("llama")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    assert cause in cli_error("translate", folder, "--input", write_lines(tmp_path / "in", TEXT))
