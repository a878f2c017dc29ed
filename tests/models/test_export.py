import copy

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.models.transformer import TransformerModel

import depthplug
from depthplug.formats.cells import plain_cell
from depthplug.formats.ctranslate2 import write_ctranslate2
from depthplug.text.processor import TextProcessor
from depthplug.text.vocabulary import Vocabulary
from depthplug.translator.loading import Stock, load_translator
from tests.helpers import (
    BIN,
    OURS,
    fairseq_train,
    logits,
    printed_hypotheses,
    random_batch,
    run,
)

VARIANTS = [
    "--exit-untied --shared-layers encoder --activation-fn gelu",
    "--residual post --encoder-learned-pos --layernorm-embedding --no-scale-embedding",
    "--arch depth_transformer_iwslt_de_en --decoder-embed-dim 16 --criterion exit_oracle_loss "
    "--halting geometric --exit-untied",
]


def ctranslate2_output(folder, sources, beam, limit):
    """Each text, and whether it reached the limit."""
    ctranslate2 = pytest.importorskip("ctranslate2")
    text = TextProcessor(Vocabulary.read(folder, "de", "en"), "de")
    results = ctranslate2.Translator(str(folder), intra_threads=1).translate_batch(
        list(map(text.encode, sources)), beam_size=beam, max_decoding_length=limit
    )
    return [(text.decode(one.hypotheses[0]), len(one.hypotheses[0]) == limit) for one in results]


@pytest.mark.usefixtures("warm")
def test_stock_fairseq_translates_a_cell_with_no_plugin(
    checkpoint, translator, sources, cli, tmp_path
):
    out = tmp_path / "cell"
    cli("export --encoder-depth 2 --decoder-depth 1", checkpoint, "--out", out)
    flags = "--cpu -s de -t en --max-len-b 40 --buffer-size 32 --batch-size 32 --bpe sentencepiece"
    files = "--path", out / "checkpoint.pt", "--sentencepiece-model", out / "sentencepiece.model"
    done = run(BIN / "fairseq-interactive", out, flags, *files, stdin="\n".join(sources).encode())
    expected = translator.translate(
        sources, encoder_depth=2, decoder_depth=1, max_len_b=40, bare=True
    )
    assert [text for _, text, _ in printed_hypotheses(done.stdout, "D-")] == expected
    again = depthplug.load(out / "checkpoint.pt", data=out)
    assert again.translate(sources, max_len_b=40, bare=True) == expected


@pytest.mark.parametrize("beam", [1, 5])
def test_ctranslate2_translates_a_cell(checkpoint, translator, sources, cli, tmp_path, beam):
    pytest.importorskip("ctranslate2")
    cli("export --format ctranslate2 --decoder-depth 2", checkpoint, "--out", tmp_path / "cell")
    ours = translator.stream(sources, decoder_depth=2, beam=beam, max_len_b=40, bare=True)
    theirs = ctranslate2_output(tmp_path / "cell", sources, beam, 40)
    # At the length limit fairseq scores an end of sentence. CTranslate2 does not, and so prefers
    # an output that loops until then.
    ended = [(one, other) for one, other in zip(ours, theirs, strict=True) if not other[1]]
    assert len(ended) > len(sources) / 2
    assert [one.text for one, _ in ended] == [text for _, (text, _) in ended]
    assert not list(tmp_path.glob("cell/*.pt"))


@pytest.mark.parametrize("flags", VARIANTS)
def test_every_network_exports(flags, data, sources, cli, tmp_path):
    path = fairseq_train(data, tmp_path, OURS, "--disable-validation", flags)
    ours, depths = depthplug.load(path, device="cpu"), {"encoder_depth": 2, "decoder_depth": 2}
    cli("export --encoder-depth 2 --decoder-depth 2", path, "--out", tmp_path / "stock")
    (stock,), _ = checkpoint_utils.load_model_ensemble(
        [str(tmp_path / "stock/checkpoint.pt")], {"data": str(tmp_path / "stock")}
    )
    assert type(stock) is TransformerModel
    batch = random_batch()
    expected = logits(ours.model.at_depth(2, 2), batch)
    torch.testing.assert_close(logits(stock.eval(), batch), expected, atol=1e-4, rtol=1e-4)

    pytest.importorskip("ctranslate2")
    flags = "export --format ctranslate2 --encoder-depth 2 --decoder-depth 2"
    cli(flags, path, "--out", tmp_path / "ct2")
    expected = ours.translate(sources, **depths, beam=1, max_len_b=4, warn=False)
    assert [text for text, _ in ctranslate2_output(tmp_path / "ct2", sources, 1, 4)] == expected


def test_a_stock_checkpoint_exports_too(stock_checkpoint, data, sources, cli, tmp_path):
    cli("export", stock_checkpoint, "--data", data, "--out", tmp_path)
    paths = (stock_checkpoint, data), (tmp_path / "checkpoint.pt", tmp_path)
    found, expected = (depthplug.load(path, data=one).translate(sources) for path, one in paths)
    assert found == expected


def test_mistakes_leave_nothing(checkpoint, data, cli_error, tmp_path):
    out = tmp_path / "exports/cell"
    assert "allows 1 to 3" in cli_error("export --decoder-depth 4", checkpoint, "--out", out)
    assert "already exists" in cli_error("export", checkpoint, "--out", data)
    pytest.importorskip("ctranslate2")
    path = fairseq_train(data, tmp_path, OURS, "--disable-validation --decoder-attention-heads 4")
    error = cli_error("export --format ctranslate2", path, "--out", out)
    assert "does not take stacks that differ in their attention heads" in error
    assert not any(out.parent.iterdir())


def test_an_int8_export_leaves_the_model_as_it_was(checkpoint, tmp_path):
    pytest.importorskip("ctranslate2")
    plain = load_translator(checkpoint, Stock(), device="cpu", packed=False)
    before = copy.deepcopy(plain.model.state_dict())
    write_ctranslate2(plain_cell(plain.model, plain.vocabulary), tmp_path, "int8")
    torch.testing.assert_close(plain.model.state_dict(), before, atol=0, rtol=0)
