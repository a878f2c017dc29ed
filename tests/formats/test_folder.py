"""`depthplug export --format depthplug` against the checkpoint that it was made from."""

import gc
import json
import shutil
from pathlib import Path

import pytest
import torch

import depthplug
from depthplug.formats.folder import write_folder
from depthplug.kernels import native
from depthplug.nn.residuals import RESIDUALS
from depthplug.search.policy import Policy
from depthplug.text.pipeline import Pipeline
from depthplug.text.vocabulary import Vocabulary
from depthplug.translator.api import Translator
from tests.helpers import RECURRENT, design_model, exit_model, fairseq_generate

needs_c = pytest.mark.skipif(native.library() is None, reason="needs the C kernels")


@pytest.fixture
def export(cli, tmp_path):
    def call(model, *flags, name="model"):
        cli("export", model, "--format depthplug --out", tmp_path / name, *flags)
        return tmp_path / name

    return call


def found(translator, lines, **options):
    outputs = translator.stream(lines, warn=False, **{"max_len_b": 12, **options})
    return [(one.symbols, one.exits, pytest.approx(one.score, abs=1e-4)) for one in outputs]


def assert_same(ours, theirs):
    assert [(*one[:2], one[2].expected) for one in ours] == theirs


@pytest.mark.parametrize("precision", ["fp32", "int8", "bf16", "fp16"])
@pytest.mark.parametrize("with_c", [True, False])
def test_it_translates_as_its_checkpoint_at_that_precision(
    export, checkpoint, sources, precision, with_c, monkeypatch
):
    if not with_c:
        monkeypatch.setattr(native, "library", lambda: None)
    folder = export(checkpoint, "--precision", precision)
    ours, theirs = depthplug.load(folder), depthplug.load(checkpoint, precision=precision)
    assert ours.model.precision == theirs.model.precision
    if precision == "fp16" or precision == "bf16":
        assert ours.translate(sources[:4], beam=1) == theirs.translate(sources[:4], beam=1)
    else:
        assert_same(found(ours, sources), found(theirs, sources))


KINDS = {
    **{name: lambda name=name: design_model(name) for name in RESIDUALS},
    "shared": lambda: design_model("pre", shared_layers="both"),
    "untied": lambda: exit_model("multinomial", untied=True),
    "thoughts": lambda: design_model("pre", **RECURRENT["thoughts"]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_can_be_cut(kind, tmp_path):
    model, words = KINDS[kind](), "".join(f"w{one} 1\n" for one in range(36))
    sides = {"source_dictionary": words, "target_dictionary": words}
    vocabulary = Vocabulary(source_lang="de", target_lang="en", pipeline=Pipeline(), **sides)
    depths = 2, None if kind == "thoughts" else 2
    write_folder(model, vocabulary, tmp_path, depths)
    lines, options = ["w1 w2 w3", "w9"], {"exit_policy": "learned"} if kind == "untied" else {}
    expected = found(Translator(model.at_depth(*depths), vocabulary), lines, **options)
    assert_same(found(depthplug.load(tmp_path, device="cpu"), lines, **options), expected)


def test_a_cut_model_is_smaller_and_keeps_its_lower_depths(
    export, checkpoint, translator, sources, cli, cli_error, corpus, tmp_path
):
    whole, cut = (
        export(checkpoint),
        export(checkpoint, "--encoder-depth 1 --decoder-depth 2", name="cut"),
    )
    sizes = [(one / "model.safetensors").stat().st_size for one in (whole, cut)]
    layers = translator.model.encoder.layers[1:].extend(translator.model.decoder.layers[2:])
    assert sizes[0] - sizes[1] >= 4 * sum(one.numel() for one in layers.parameters())
    for depth in None, 1:
        expected = found(translator, sources, encoder_depth=1, decoder_depth=depth or 2)
        assert_same(found(depthplug.load(cut), sources, decoder_depth=depth), expected)
    assert "allows 1 to 2" in cli_error("translate", cut, "--decoder-depth 3")
    text = "--source", corpus / "test.de", "--reference", corpus / "test.en"
    assert "cut to a depth" in cli_error("selector", cut, *text, "--out", tmp_path / "selector")
    assert "with 1+2 layers" in cli("score", cut, *text)
    few = "--beam 1 --latency-lines 0 --max-len-b 5 --out"
    assert "1+1" in cli("grid", cut, *text, few, tmp_path / "grid")
    assert "1+2" in cli("tune", cut, *text, "--max-average-exit 2", few, tmp_path / "tune")
    cli("export", cut, "--format fairseq --out", tmp_path / "stock")
    stock = depthplug.load(tmp_path / "stock/checkpoint.pt", data=tmp_path / "stock")
    assert_same(found(stock, sources), found(depthplug.load(cut), sources))


def test_a_stock_checkpoint_then_needs_no_data(export, stock_checkpoint, data, sources, cli_error):
    folder = export(stock_checkpoint, "--data", data)
    expected = found(depthplug.load(stock_checkpoint, data=data), sources)
    assert_same(found(depthplug.load(folder), sources), expected)
    assert "carries its dictionaries" in cli_error("translate", folder, "--data", data)


def test_each_pair_keeps_the_layers_of_its_gates(export, latent_checkpoint, sources):
    ours, theirs = (
        depthplug.load(export(latent_checkpoint, "--decoder-depth 2")),
        depthplug.load(latent_checkpoint),
    )
    for lang in "en", "ne":
        assert_same(
            found(ours, sources, target_lang=lang), found(theirs, sources, target_lang=lang)
        )


def test_it_carries_a_setup_that_flags_overrule(export, checkpoint, data, sources, cli, tmp_path):
    cli("shortlist", data, "--frequent 20 --per-token 3 --out", shortlist := tmp_path / "list.json")
    exits = {"exit_policy": "confidence", "exit_thresholds": (0.4,), "decoder_depth": 2}
    Policy(**exits, beam=2, precision="int8", shortlist=str(shortlist)).write(
        tmp_path / "p.json", {}
    )
    folder = export(export(checkpoint, "--policy-file", tmp_path / "p.json"), name="again")
    theirs, setup = (
        depthplug.load(checkpoint, precision="int8"),
        {"beam": 2, "shortlist": shortlist},
    )
    cases = [
        ({}, found(theirs, sources, **exits, **setup)),
        ({"beam": 1, "shortlist": False}, found(theirs, sources, **exits, beam=1)),
        ({"exit_policy": "fixed"}, found(theirs, sources, decoder_depth=2, **setup)),
    ]
    rows = [
        fairseq_generate(data, checkpoint, "--task depth_translation", *flags)
        for flags in (
            ("--policy-file", tmp_path / "p.json"),
            (
                "--exit-policy confidence --exit-thresholds 0.4 --decoder-depth 2",
                "--beam 2 --precision int8 --shortlist",
                shortlist,
            ),
        )
    ]
    assert rows[0] == rows[1]
    for path in *tmp_path.glob("*.json"), *(tmp_path / "model").iterdir():
        path.unlink()
    moved = depthplug.load(folder.rename(tmp_path / "moved"))
    for options, expected in cases:
        assert_same(found(moved, sources, **options), expected)


def test_a_policy_of_format_1_gets_what_tune_recorded(tmp_path, monkeypatch, caplog):
    settings = {"beam": 4, "dtype": "int8", "shortlist": "list.json"}
    record = {
        "format_version": 1,
        "exit_policy": "fixed",
        "origin": {"goal": "", "settings": settings},
    }
    (tmp_path / "best").mkdir()
    (path := tmp_path / "best/policy.json").write_text(json.dumps(record))
    assert Policy.read(path) == Policy(beam=4, precision="int8")
    assert "list.json, which is not there" in caplog.text
    (tmp_path / "list.json").touch()
    assert Policy.read(path).shortlist == str(tmp_path / "list.json")


@needs_c
def test_the_kernels_read_whole_cache_lines_and_no_file(export, checkpoint):
    folder = export(checkpoint, "--precision int8")
    model = depthplug.load(folder, device="cpu").model
    gc.collect()
    assert str(folder) not in Path("/proc/self/maps").read_text()
    for kernel in model.decoder.table, model.decoder.layers[0].self_attn.project_all.kernel:
        assert {one.values.data_ptr() % 64 for one in kernel._parts} == {0}


@pytest.mark.parametrize("with_c", [True, False])
def test_a_checkpoints_weights_are_held_once_and_its_file_is_let_go(
    checkpoint, sources, with_c, monkeypatch, tmp_path
):
    def held():
        gc.collect()
        tensors = (x for x in gc.get_objects() if type(x) in (torch.Tensor, torch.nn.Parameter))
        return {
            (one := x.untyped_storage()).data_ptr(): one.nbytes()
            for x in tensors
            if x.is_cpu and not x.is_sparse
        }

    if not with_c:
        monkeypatch.setattr(native, "library", lambda: None)
    before, translator = held(), depthplug.load(shutil.copy(checkpoint, tmp_path), device="cpu")
    for options in {}, {"exit_policy": "random"}:
        translator.translate(sources[:3], **options)
    added = sum(size for address, size in held().items() if address not in before)
    weights = 4 * translator.model.size().parameters
    assert weights <= added - translator.model.decoder.embed_positions.table.nbytes < 1.15 * weights
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda x: x[:-9] + bytes([x[-9] ^ 1]) + x[-8:], "fails its checksum"),
        ("model.safetensors", lambda x: x[: len(x) // 2], "cut off or damaged"),
        ("model.safetensors", None, "needs model.safetensors"),
        ("model.json", lambda x: x[:99], "not valid JSON"),
        (
            "model.json",
            lambda x: x.replace(b'"format_version": 1', b'"format_version": 2'),
            "upgrade",
        ),
        (
            "model.json",
            lambda x: x.replace(b'"decoder_layers": 3', b'"decoder_layers": 4'),
            "does not fit",
        ),
        ("model.json", lambda x: x.replace(b"    3,\n    3\n", b"    3,\n    9\n"), "is damaged"),
        ("model.json", None, "without a model.json"),
        ("dict.en.txt", lambda x: x + b"more 1\n", "dict.en.txt is not the one"),
    ],
)
def test_damage_gets_one_line(export, checkpoint, cli_error, name, change, message):
    path = export(checkpoint) / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    assert message in cli_error("translate", path.parent)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--precision int8", "--precision has no effect with --format fairseq"),
        ("--format ctranslate2 --beam 2", "--beam has no effect"),
        ("--format depthplug --decoder-depth 4", "out of range"),
        ("--format depthplug --beam 0", "--beam 0"),
        ("--format depthplug --shortlist nowhere", "No such file"),
    ],
)
def test_a_mistake_leaves_nothing(checkpoint, cli_error, tmp_path, flags, message):
    assert message in cli_error("export", checkpoint, flags, "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("with_c", [True, False])
def test_a_loaded_model_outlives_its_files(
    export, checkpoint, published, sources, monkeypatch, tmp_path, with_c
):
    if not with_c:
        monkeypatch.setattr(native, "library", lambda: None)
    for folder in export(checkpoint), shutil.copytree(published("marian"), tmp_path / "marian"):
        expected = found(translator := depthplug.load(folder), sources[:4])
        with (path := folder / "model.safetensors").open("r+b") as file:
            file.write(bytes(path.stat().st_size))
        assert_same(found(translator, sources[:4]), expected)


@pytest.mark.parametrize("name", ["sentencepiece.model", "dict.en.txt", "pipeline.json"])
def test_a_text_file_of_another_model_is_refused(export, checkpoint, text, cli_error, name):
    path = export(checkpoint) / name
    if name == "pipeline.json":
        path.unlink()
    elif name == "dict.en.txt":
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
        depthplug.load(path.parent)
        path.write_bytes(b"".join(sorted(path.read_bytes().splitlines(keepends=True))))
    else:
        shutil.copyfile(text / name, path)
    assert name.replace("sentencepiece.", "its subword ") in cli_error("translate", path.parent)
