"""Small random models around the real tokenizers and configurations of published ones."""

import json
import shutil

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import depthplug
from depthplug import DepthplugError
from depthplug.text.languages import model_language
from tests.formats.huggingface.models import SIZES, pieces_model
from tests.helpers import lines_of

LINE, SHORT = "The house is small.", {"max_len_b": 6, "beam": 1, "warn": False, "bare": True}
OPUS = "opus-mt-tc-big-en-pt-finetuned"


def read(path):
    return json.loads(path.read_text("utf-8"))


def change(path, **changes):
    path.write_text(json.dumps({**(read(path) if path.exists() else {}), **changes}))


@pytest.fixture
def real(real_data, tmp_path):
    """Gives a folder with a model's real files, and with random weights of `extra` more rows."""

    def call(name, extra=0, weights=True):
        shutil.unpack_archive(real_data / f"models/{name}.tar.xz", tmp_path)
        config = hf.AutoConfig.from_pretrained(folder := tmp_path / name)
        if weights:
            config.update({**SIZES, "decoder_start_token_id": config.decoder_start_token_id})
            config.d_model, config.vocab_size = 16, config.vocab_size + extra
            config.decoder_vocab_size = config.vocab_size
            torch.manual_seed(1)
            hf.AutoModelForSeq2SeqLM.from_config(config).float().save_pretrained(folder)
        return folder

    return call


def source_symbols(translator, line):
    return [
        translator.model.encoder.dictionary.symbols[x] for x in translator.source_tokens(line)[0]
    ]


def test_a_stale_head_gives_way_to_the_tied_one(real):
    folder = real("opus-mt-tc-big-fr-en")
    expected = list(depthplug.load(folder).stream([LINE], **SHORT))
    weights = {name: one.clone() for name, one in load_file(folder / "model.safetensors").items()}
    weights["lm_head.weight"] = torch.randn_like(weights["model.shared.weight"])
    save_file(weights, folder / "model.safetensors")
    assert list(depthplug.load(folder).stream([LINE], **SHORT)) == expected
    change(folder / "config.json", tie_word_embeddings=False)
    assert list(depthplug.load(folder).stream([LINE], **SHORT)) != expected


@pytest.mark.parametrize("file", ["added_tokens.json", "tokenizer_config.json"])
def test_marians_added_tokens_are_read_and_written(real, cli, tmp_path, file):
    folder, added = real(OPUS, extra=2), {"Zorblax": 54776, ">>gal<<": 54777}
    listed = {str(index): {"content": one, "special": False} for one, index in added.items()}
    change(
        folder / file, **(added if file.startswith("added") else {"added_tokens_decoder": listed})
    )
    cli("export --format depthplug -t gal", folder, "--out", tmp_path / "out")
    line, split = "The Zorblax is small.", hf.MarianTokenizer.from_pretrained(folder).tokenize
    for translator in depthplug.load(folder, target_lang="gal"), depthplug.load(tmp_path / "out"):
        found = source_symbols(translator := translator.for_pair(), line)
        assert found == [">>gal<<", *split("The"), "Zorblax", *split("is small."), "</s>"]
        assert translator.codec.decode([found[1:]]) == line


def test_nllbs_added_language_has_its_own_row(real, corpus):
    folder = real("nllb-200-1.3B", weights=False)
    lines = lines_of(corpus / "train.en")
    pieces = pieces_model(folder / "sentencepiece.bpe.model", lines, model_type="bpe")
    own = read(folder / "special_tokens_map.json")["additional_special_tokens"]
    size = 1 + len(pieces) + len(own)
    change(folder / "special_tokens_map.json", additional_special_tokens=[*own, "myv_Cyrl"])
    change(folder / "added_tokens.json", **{"<mask>": size, "myv_Cyrl": size + 1})
    hf.M2M100ForConditionalGeneration(
        hf.M2M100Config(vocab_size=size + 2, **SIZES)
    ).save_pretrained(folder)
    translator = depthplug.load(folder, source_lang="en", target_lang="myv")
    assert translator.codec.prefix == [size + 1]


def test_m2m_has_100_languages_and_small100_its_own_frame(real):
    folder = real("m2m100_418M")
    translator = depthplug.load(folder, source_lang="en", target_lang="de")
    assert len(translator.vocabulary.tags.tokens) == 100
    assert (source_symbols(translator, LINE)[0], translator.codec.prefix) == ("__en__", [128020])
    (folder / "tokenization_small100.py").write_text("raise SystemExit('It is never run.')")
    translator = depthplug.load(folder, source_lang="en", target_lang="de")
    assert (source_symbols(translator, LINE)[0], translator.codec.prefix) == ("__de__", [])


def test_a_language_is_never_replaced_by_another(real):
    nllb = read(real("nllb-200-1.3B", weights=False) / "special_tokens_map.json")
    codes = nllb["additional_special_tokens"]
    wanted = {"twi": "twi_Latn", "ak": "aka_Latn", "ps": "pbt_Arab", "qu": "quy_Latn"}
    wanted |= {"Norwegian": "nob_Latn", "Tagalog": "tgl_Latn", "sr": "srp_Cyrl", "ko": "kor_Hang"}
    wanted |= {"fa": "pes_Arab", "fa-AF": "prs_Arab", "zh-TW": "zho_Hant", "Twi": "twi_Latn"}
    wanted |= dict.fromkeys(("srp_Latn", "hin_Latn", "sr-Latn", "gsw"))
    assert {one: model_language(one, codes) for one in wanted} == wanted
    assert [model_language(one.partition("_")[0], codes)[:3] for one in codes] == [
        x[:3] for x in codes
    ]
    chinese = read(real("opus-mt-en-zh", weights=False) / "metadata.json")["tgt_constituents"]
    assert [model_language(one, chinese) for one in ("zh", "zh-TW")] == ["cmn_Hans", "cmn_Hant"]
    translator = depthplug.load(real(OPUS))
    for lang, token in ("pt-BR", ">>pob<<"), ("pt", ">>por<<"):
        assert source_symbols(translator.for_pair(None, lang), LINE)[0] == token


@pytest.mark.parametrize("alone", [False, True])
def test_an_adapter_is_refused_by_name(published, tmp_path, alone):
    shutil.copytree(published("marian"), tmp_path / "model", ignore=lambda _, names: names * alone)
    change(tmp_path / "model/adapter_config.json", peft_type="LORA")
    with pytest.raises(DepthplugError, match="PEFT adapter such as LoRA"):
        depthplug.load(tmp_path / "model")
