"""Stock checkpoints give their own output, or are refused."""

import shutil
import zipfile
from argparse import Namespace

import pytest
import torch
from fairseq.dataclass.configs import OptimizationConfig
from omegaconf import OmegaConf

import depthplug
from depthplug import DepthplugError
from depthplug.corpus.learning import learn_sentencepiece, piece_dictionary
from depthplug.text.subwords import SentencePiece
from tests.helpers import (
    STOCK,
    binarised,
    fairseq_generate,
    fairseq_interactive,
    fairseq_train,
    lines_of,
    read_checkpoint,
    write_lines,
)

MULTILINGUAL = "--task translation_multi_simple_epoch --lang-pairs de-en,de-ne"
LAYOUTS = {
    "m2m-100": "--encoder-langtok src --decoder-langtok",
    "source token": "--encoder-langtok tgt --langs ne,fr,de,en --lang-tok-style mbart",
    "ends": "--encoder-langtok src --decoder-langtok --lang-tok-replacing-bos-eos",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_multilingual_one_is_fairseq_interactives(
    multilingual_data, sources, tmp_path, cli_error, layout
):
    data, task = multilingual_data, f"{MULTILINGUAL} {LAYOUTS[layout]}"
    flags = "--max-update 15 --disable-validation --encoder-layers 1 --decoder-layers 1"
    model = fairseq_train(data, tmp_path, STOCK, task, flags)
    text = write_lines(tmp_path / "text", sources[:4])
    search = "--bpe sentencepiece --sentencepiece-model", data / "sentencepiece.model"
    translator, scores = depthplug.load(model, data=data), []
    for lang in "en", "ne":
        theirs = fairseq_interactive(data, model, text, task, f"-s de -t {lang}", *search)
        ours = list(
            translator.stream(sources[:4], target_lang=lang, max_len_b=40, warn=False, bare=True)
        )
        assert [one.text for one in ours] == [one[1] for one in theirs]
        scores.append([one.score / 0.693147 for one in ours])
        assert scores[-1] == pytest.approx([one[2] for one in theirs], abs=1e-4)
    assert scores[0] != pytest.approx(scores[1], abs=1e-3)
    assert "choose one with -s and -t" in cli_error("translate", model, "--data", data)
    export = "export -t en", model, "--data", data, "--out", tmp_path / "out"
    assert "would lose its language tokens" in cli_error(*export)


@pytest.mark.parametrize("task", ["translation_moe", "translation_multi_simple_epoch"])
def test_a_task_with_tokens_of_its_own_is_refused(stock_checkpoint, data, tmp_path, task):
    state = read_checkpoint(stock_checkpoint)
    state["cfg"]["task"]["_name"] = task
    torch.save(state, path := tmp_path / "other.pt")
    with pytest.raises(DepthplugError, match=f"--task {task}"):
        fairseq_generate(data, path, "--task depth_translation")
    if task == "translation_moe":
        with pytest.raises(DepthplugError, match=f"--task {task}"):
            depthplug.load(path, data=data)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_config_that_is_stored_as_objects(stock_checkpoint, data, sources, tmp_path, zipped):
    """As fairseq wrote it from October 2020 to March 2021."""
    state = read_checkpoint(stock_checkpoint)
    model = state["cfg"].pop("model")
    state["cfg"] = OmegaConf.create({**state["cfg"], "model": "a Namespace"})
    state["cfg"].optimization = OmegaConf.structured(OptimizationConfig)
    vars(state["cfg"]._get_node("model"))["_val"] = model
    assert isinstance(model, Namespace)
    torch.save(state, path := tmp_path / "2020.pt", _use_new_zipfile_serialization=zipped)
    allowed = torch.serialization.get_safe_globals()
    old, new = (depthplug.load(one, data=data) for one in (path, stock_checkpoint))
    assert old.translate(sources[:3]) == new.translate(sources[:3])
    assert set(torch.serialization.get_safe_globals()) == set(allowed)
    flags = "--task depth_translation --beam 1"
    assert fairseq_generate(data, path, flags) == fairseq_generate(data, stock_checkpoint, flags)


def test_a_damaged_block_is_refused(checkpoint, data, tmp_path, cli_error):
    with zipfile.ZipFile(checkpoint) as archive:
        largest = max(archive.infolist()[1:], key=lambda one: one.file_size)
    content = bytearray(checkpoint.read_bytes())
    content[largest.header_offset + 1000] ^= 1
    (path := tmp_path / "damaged.pt").write_bytes(content)
    assert "fails its checksum" in cli_error("translate", path)
    with pytest.raises(DepthplugError, match="fails its checksum"):
        fairseq_generate(data, path, "--task depth_translation")


def test_each_language_is_cut_by_its_own_subword_model(cli, cli_error, corpus, tmp_path):
    (like := tmp_path / "like").mkdir()
    expected = {}
    for lang in "de", "en":
        lines = lines_of(corpus / f"test.{lang}")
        model = learn_sentencepiece(lines.copy, 400, 1.0, at_most=True)
        (like / f"spm.{lang}.model").write_bytes(model)
        (like / f"dict.{lang}.txt").write_text(piece_dictionary(model), "utf-8")
        expected[lang] = list(map(SentencePiece(model).split, lines))
    command = "prepare -s de -t en --train", corpus / "valid", "--test", corpus / "test"
    cli(*command, "--like", like, "--out", tmp_path / "bin")
    assert {lang: binarised(tmp_path / "bin", "test", lang) for lang in expected} == expected
    shutil.move(like / "spm.de.model", like / "sentencepiece.model")
    (like / "spm.en.model").unlink()
    assert "dict.en.txt" in cli_error(*command, "--like", like, "--out", tmp_path / "other")
