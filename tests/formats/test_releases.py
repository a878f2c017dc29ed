"""Small random models with the files and options of fairseq's own releases, against fairseq."""

import json
import shutil
from argparse import Namespace

import pytest
import torch
from fairseq import options, tasks
from fairseq.data import Dictionary
from fairseq.data.encoders.gpt2_bpe_utils import get_encoder
from sentencepiece import SentencePieceProcessor
from tokenizers import ByteLevelBPETokenizer

import depthplug
from depthplug import DepthplugError
from depthplug.text.indic import IndicText
from tests.formats.huggingface.models import pieces_model
from tests.helpers import SMALL, arguments, fairseq_train, lines_of

LINE = "Der Hund sieht die Katze."
SIZES = f"{SMALL} --decoder-embed-dim 32 --decoder-ffn-embed-dim 64"
PRE_NORM = "--encoder-normalize-before --decoder-normalize-before"


def write_dictionary(path, symbols):
    path.write_text("".join(f"{one} 1\n" for one in symbols), "utf-8")


def pieces_with(path, lines, *dictionaries, added=()):
    symbols = [one for one, _ in pieces_model(path, lines)[3:]]
    for one in dictionaries:
        write_dictionary(one, [*symbols, *added])
    return SentencePieceProcessor(model_file=str(path))


def release(folder, flags, **recorded):
    """fairseq's task and model. The checkpoint has the form of 2020, with the flags as `args`."""
    args = options.parse_args_and_arch(
        options.get_training_parser(), arguments(folder, SIZES, flags)
    )
    task = tasks.setup_task(args)
    torch.manual_seed(1)
    model = task.build_model(args).eval()
    with torch.no_grad():
        for one in model.parameters():
            one.add_(0.2 * torch.randn_like(one))
    state = {"args": Namespace(**{**vars(args), **recorded}), "model": model.state_dict()}
    torch.save(state, folder / "model.pt")
    return task, model


def assert_as_fairseq(translator, task, model, source, start, line=LINE):
    """`source` and `start` are the symbols that the release's own instructions give the model."""
    (found,) = translator.stream([line], beam=1, min_len=12, max_len_b=12, warn=False)
    source = [*map(task.source_dictionary.index, source)]
    assert translator.source_tokens(line) == [source]
    assert list(found.symbols[: len(start) - 1]) == start[1:]
    tokens = torch.tensor([[*map(task.target_dictionary.index, [start[0], *found.symbols])]])
    scores = model(torch.tensor([source]), torch.tensor([len(source)]), tokens[:, :-1])[0]
    expected = scores.log_softmax(dim=2).gather(2, tokens[:, 1:, None]).flatten().tolist()
    assert found.log_probs == pytest.approx(expected, abs=1e-3)
    with pytest.raises(DepthplugError, match="depthplug retrofit"):
        translator.translate([line], decoder_depth=2)
    return found


@pytest.fixture(scope="module")
def lines(corpus):
    return lines_of(corpus / "train.de")[:300]


def test_mbart(tmp_path, lines, cli, corpus):
    names = (tmp_path / f"dict.{one}.txt" for one in ("de_DE", "en_XX"))
    pieces = pieces_with(tmp_path / "sentence.bpe.model", lines, *names)
    flags = "--task translation_from_pretrained_bart --langs cs_CZ,de_DE,en_XX -s de_DE -t en_XX"
    task, model = release(tmp_path, f"{flags} --arch mbart_large --layernorm-embedding {PRE_NORM}")
    encoded = task.source_dictionary.encode_line(" ".join(pieces.encode(LINE, out_type=str)))
    task.args = task.cfg  # fairseq's own task still reads this name.
    tokens = task.build_dataset_for_inference([encoded], [len(encoded)])[0]["source"]
    source = [task.source_dictionary[one] for one in tokens]
    translator = depthplug.load(tmp_path / "model.pt", data=tmp_path, target_lang="English")
    found = assert_as_fairseq(translator, task, model, source, ["[en_XX]"])

    folder, data = tmp_path / "exported", tmp_path / "bin"
    cli("export --format depthplug", tmp_path / "model.pt", "--data", tmp_path, "--out", folder)
    splits = "--train", corpus / "valid", "--valid", corpus / "test"
    cli("prepare -s de -t en --like", folder, *splits, "--out", data)
    flags = "--task depth_translation --arch depth_transformer --criterion nxm_loss --lr 0"
    trained = fairseq_train(data, tmp_path, flags, "--max-update 1 --finetune-from-model", folder)
    (again,) = depthplug.load(trained).stream([LINE], beam=1, min_len=12, max_len_b=12, warn=False)
    assert again.log_probs == pytest.approx(found.log_probs, abs=1e-4)


def test_nllb(tmp_path, lines):
    """Its own branch of fairseq adds three tags of the data after the languages."""
    names = [tmp_path / "dictionary.txt"]
    langs, tags = ["deu_Latn", "eng_Latn"], ["<MINED_DATA>", "<MMT_BT_DATA>", "<SMT_BT_DATA>"]
    added = [f"__{one}__" for one in langs] + tags
    spm = tmp_path / "flores200_sacrebleu_tokenizer_spm.model"
    pieces = pieces_with(spm, lines, *names, added=added)
    flags = f"--task translation_multi_simple_epoch --fixed-dictionary {names[0]} {PRE_NORM}"
    flags += f" --lang-pairs {'-'.join(langs)} --langs {','.join(langs)} --arch transformer"
    flags += " --encoder-langtok src --decoder-langtok --share-all-embeddings"
    recorded = {"arch": "transformer_12_12", "add_data_source_prefix_tags": True}
    task, model = release(tmp_path, flags, **recorded)
    pieces_with(spm, lines, *names)
    translator = depthplug.load(tmp_path / "model.pt", data=tmp_path, source_lang="de")
    source = ["__deu_Latn__", *pieces.encode(LINE, out_type=str), "</s>"]
    assert_as_fairseq(translator, task, model, source, ["</s>", "__eng_Latn__"])
    release(tmp_path, flags, moe_expert_count=128)
    with pytest.raises(DepthplugError, match="mixture of experts"):
        depthplug.load(tmp_path / "model.pt", data=tmp_path)


def test_bart(tmp_path, lines):
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(lines, vocab_size=300, show_progress=False)
    vocabulary, merges = learner.save_model(str(tmp_path))
    files = [shutil.move(vocabulary, tmp_path / "encoder.json")]
    files += [shutil.move(merges, tmp_path / "vocab.bpe")]
    for side in "source", "target":
        write_dictionary(tmp_path / f"dict.{side}.txt", reversed(range(300)))
    task, model = release(tmp_path, "--task translation -s source -t target --arch bart_large")
    names = {str(index): one for one, index in json.loads(files[0].read_bytes()).items()}
    source = [names[str(one)] for one in get_encoder(*files).encode(LINE)]
    spelled = Dictionary()
    for one in task.source_dictionary.symbols[4:]:
        spelled.add_symbol(names[one])
    task = Namespace(source_dictionary=spelled, target_dictionary=spelled)
    translator = depthplug.load(tmp_path / "model.pt", data=tmp_path)
    assert_as_fairseq(translator, task, model, ["<s>", *source, "</s>"], ["</s>", "<s>"])
    files[0].unlink()
    with pytest.raises(DepthplugError, match=r"needs GPT-2's encoder\.json"):
        depthplug.load(tmp_path / "model.pt", data=tmp_path)


def test_indictrans2(tmp_path, lines):
    for name in "final_bin", "vocab":
        (tmp_path / name).mkdir()
    hindi = ["".join(chr(0x915 + ord(x) % 30) if x.isalpha() else x for x in one) for one in lines]
    langs, binarised = ["eng_Latn", "hin_Deva", "ben_Beng"], tmp_path / "final_bin"
    pieces = pieces_with(
        tmp_path / "vocab/model.SRC", lines, binarised / "dict.SRC.txt", added=langs
    )
    pieces_with(tmp_path / "vocab/model.TGT", hindi, binarised / "dict.TGT.txt")
    flags = f"--task translation -s SRC -t TGT --arch transformer --layernorm-embedding {PRE_NORM}"
    task, model = release(binarised, f"{flags} --activation-fn gelu", arch="transformer_18_18")
    translator = depthplug.load(binarised / "model.pt", data=tmp_path, target_lang="bn")
    words = pieces.encode(LINE.replace(".", " ."), out_type=str)
    found = assert_as_fairseq(translator, task, model, [*langs[::2], *words, "</s>"], ["</s>"])
    assert {ord(one) // 128 * 128 for one in found.text if one.isalpha()} == {0x980}
    with pytest.raises(DepthplugError):
        translator.for_pair("hi", "en")


@pytest.mark.parametrize(
    ("lang", "text", "read"),
    [
        ("ben_Beng", "আমি ভাত খাই।", "आमि भात खाइ ।"),
        ("hin_Deva", "यह घर है, वह नहीं।", "यह घर है , वह नहीं ।"),
        ("urd_Arab", "یہ گھر ہے\u06d4", "یہ گھر ہے \u06d4"),
        ("eng_Latn", "It's small.", "It 's small ."),
    ],
)
def test_the_scripts_of_india_are_read_as_devanagari(lang, text, read):
    assert IndicText(lang).tokenize(text) == read
    assert IndicText(lang).detokenize(read) == text


def test_the_further_steps_of_indictrans2():
    assert IndicText("hin_Deva").tokenize("\u0967\u0968 \u201cघर\u201d\u2026") == '12 " घर . "'
    assert IndicText("ory_Orya").detokenize("\u092f\u093c") == "\u0b5f"
    assert IndicText("kas_Arab").detokenize("\u066e\u06ea") == "\u0620"
