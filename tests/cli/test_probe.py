import json

import pytest
import torch
import torch.nn.functional as F
from fairseq import checkpoint_utils

import depthplug
from tests.helpers import EOS, PAD, read_checkpoint


def test_gradient_norms_are_those_of_stock_fairseqs_model(
    stock_checkpoint, data, corpus, cli, tmp_path
):
    sides = [(corpus / f"test.{lang}").read_text("utf-8").splitlines() for lang in ("de", "en")]
    files = "--source", corpus / "test.de", "--reference", corpus / "test.en"
    cli("probe", stock_checkpoint, "--data", data, *files, "--out", tmp_path)
    report = json.loads((tmp_path / "probe.json").read_text())

    translator = depthplug.load(stock_checkpoint, data=data, device="cpu")
    (stock,), _ = checkpoint_utils.load_model_ensemble([str(stock_checkpoint)])
    source = translator.pad([translator.source_tokens(line)[0] for line in sides[0]])
    target = translator.pad(list(map(translator.codec.encode_target, sides[1])), left=False)
    previous = F.pad(target[:, :-1], (1, 0), value=EOS)
    logits = stock.eval()(source, source.ne(PAD).sum(dim=1), previous)[0]
    loss = F.cross_entropy(logits.transpose(1, 2), target, ignore_index=PAD)
    loss.backward()
    assert report["nll"] == pytest.approx(loss.item(), rel=1e-4)
    for name in "encoder", "decoder":
        layers = getattr(stock, name).layers
        norms = [
            torch.cat([one.grad.flatten() for one in layer.parameters()]).norm().item()
            for layer in layers
        ]
        assert report["gradient_norms"][name] == pytest.approx(norms, rel=1e-3)
    assert {one.name for one in tmp_path.iterdir()} == {
        "probe.json",
        "gradients.png",
        "encoder.png",
        "decoder.png",
    }
    for found in report["stacks"].values():
        assert [found["loss"], found["lens"]["loss"][-1]] == pytest.approx([loss.item()] * 2, 1e-4)

    score = tmp_path / "score.json"
    assert "with 2+3 layers" in cli(
        "score", stock_checkpoint, "--data", data, *files, "--encoder-depth 2 --out", score
    )
    lens = report["stacks"]["encoder"]["lens"]["loss"]
    assert json.loads(score.read_text())["nll"] == pytest.approx(lens[1], rel=1e-4)


def test_the_map_needs_no_text(latent_checkpoint, cli, tmp_path):
    printed = cli("probe", latent_checkpoint, "--out", tmp_path, "--label $x^{")
    assert "de-ne selects 2 decoder layers: 1 3" in printed
    report = json.loads((tmp_path / "probe.json").read_text())
    logits = read_checkpoint(latent_checkpoint)["model"]["decoder.gates.weight"]
    torch.testing.assert_close(
        torch.tensor(report["gates"]["decoder"]["posteriors"]), logits.sigmoid()
    )
    assert report["pairs"] == ["de-en", "de-ne"]
    assert {one.name for one in tmp_path.iterdir()} == {"probe.json", "posteriors.png"}


def test_a_closed_layer_has_almost_no_gradient(latent_checkpoint, multilingual_data, cli, tmp_path):
    text = multilingual_data / "text"
    files = "--source", text / "test.de-ne.de", "--reference", text / "test.de-ne.ne"
    cli("probe", latent_checkpoint, "-t ne", *files, "--probes gradients --out", tmp_path)
    first, closed, last = json.loads((tmp_path / "probe.json").read_text())["gradient_norms"][
        "decoder"
    ]
    assert 0 < closed < min(first, last) / 20


def test_mistakes(checkpoint, corpus, cli_error, tmp_path):
    (blank := tmp_path / "blank").write_text("\n")
    out = checkpoint, "--out", tmp_path / "out"
    assert "has no gates to draw" in cli_error("probe", *out)
    assert "both --source and --reference" in cli_error("probe", *out, "--source", blank)
    assert "too little text" in cli_error("probe", *out, "--source", blank, "--reference", blank)
    assert not (tmp_path / "out").exists()
