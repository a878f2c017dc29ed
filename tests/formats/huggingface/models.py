"""A small random model of each family, with its tokenizer, as transformers saves them."""

import io
import json
from typing import NamedTuple

import sentencepiece
import torch
import transformers as hf
from sentencepiece import SentencePieceProcessor
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer, processors

from tests.helpers import lines_of

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
SIZES = {
    **{"d_model": 32, "encoder_layers": 2, "decoder_layers": 3, "max_position_embeddings": 128},
    **{"encoder_attention_heads": 2, "decoder_attention_heads": 2},
    **{"encoder_ffn_dim": 48, "decoder_ffn_dim": 40, "decoder_start_token_id": 2},
}
T5_SIZES = {"d_model": 32, "d_kv": 16, "d_ff": 40, "num_layers": 2, "num_decoder_layers": 3}


class Case(NamedTuple):
    """How transformers is told the pair that depthplug is given as `languages`."""

    build: object
    languages: tuple = (None, None)
    prompt: str = ""
    source: str | None = None
    start: str | None = None
    forced: str | None = None


def pieces_model(path, lines, **options):
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            **{"vocab_size": 120, "hard_vocab_limit": False, "minloglevel": 2, **options},
        )
    model = SentencePieceProcessor(model_file=str(path))
    return [(model.id_to_piece(one), model.get_score(one)) for one in range(len(model))]


def write_vocabulary(path, symbols):
    found = {one: index for index, one in enumerate(dict.fromkeys(symbols))}
    path.write_text(json.dumps(found))
    return len(found)


def t5(folder, lines):
    vocab = pieces_model(folder / "spiece.model", lines, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    tokenizer = hf.T5Tokenizer(vocab=vocab, extra_ids=0)
    tasks = {
        "summarization": {"prefix": "summarize: ", "num_beams": 7},
        "translation_de_to_en": {"prefix": "into English: ", "num_beams": 3},
        "translation_de_to_fr": {"prefix": "into French: ", "num_beams": 3},
    }
    rest = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
    rest |= {"task_specific_params": tasks, "decoder_start_token_id": 0}
    return hf.T5Config(vocab_size=len(tokenizer) + 5, num_heads=2, **T5_SIZES, **rest), tokenizer


def madlad(folder, lines):
    """It starts from <unk>, has gates and its own classifier, and heads wider than itself."""
    tags = ["<2de>", "<2en>", "<2pt-br>"]
    ids = {"unk_id": 0, "pad_id": 1, "pad_piece": "<s>", "eos_id": 2, "bos_id": -1}
    vocab = pieces_model(folder / "spiece.model", lines, user_defined_symbols=tags, **ids)
    tokenizer = hf.T5Tokenizer(vocab=vocab, pad_token="<s>", extra_ids=0)
    rest = {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 0}
    rest |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    return hf.T5Config(vocab_size=len(vocab), num_heads=3, **T5_SIZES, **rest), tokenizer


def mt5(folder, lines):
    vocab = pieces_model(folder / "spiece.model", lines, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    tokenizer = hf.T5Tokenizer(vocab=vocab, extra_ids=0)
    return hf.MT5Config(vocab_size=len(tokenizer), num_heads=1, **T5_SIZES), tokenizer


def marian(folder, lines, tags=()):
    sides = (
        pieces_model(folder / f"{name}.spm", part)
        for name, part in (("source", lines[::2]), ("target", lines[1::2]))
    )
    symbols = ["</s>", "<unk>", *(x for one in sides for x, _ in one[3:]), *tags, "<pad>"]
    size = write_vocabulary(folder / "vocab.json", symbols)
    files = (str(folder / one) for one in ("source.spm", "target.spm", "vocab.json"))
    tokenizer = hf.MarianTokenizer(*files, source_lang="de", target_lang="mul" if tags else "en")
    rest = {"pad_token_id": size - 1, "decoder_start_token_id": size - 1, "eos_token_id": 0}
    rest |= {"activation_function": "swish", "scale_embedding": True, "forced_eos_token_id": 0}
    return hf.MarianConfig(vocab_size=size, **{**SIZES, **rest}), tokenizer


def m2m(folder, lines):
    pieces = pieces_model(folder / "sentencepiece.bpe.model", lines, model_type="bpe")
    size = write_vocabulary(folder / "vocab.json", [*SPECIAL, *sorted(x for x, _ in pieces[3:])])
    files = (str(folder / one) for one in ("vocab.json", "sentencepiece.bpe.model"))
    return hf.M2M100Config(vocab_size=size + 108, **SIZES), hf.M2M100Tokenizer(*files)


def learned_merges(learner, lines):
    learner.train_from_iterator(lines, vocab_size=300, special_tokens=SPECIAL, show_progress=False)
    found = json.loads(learner.to_str())["model"]
    return {"vocab": found["vocab"], "merges": list(map(tuple, found["merges"]))}


def nllb(folder, lines):
    tokenizer = hf.NllbTokenizer(**learned_merges(SentencePieceBPETokenizer(), lines))
    return hf.M2M100Config(vocab_size=len(tokenizer) + 2, **SIZES), tokenizer


def bart(folder, lines):
    tokenizer = hf.BartTokenizer(**learned_merges(ByteLevelBPETokenizer(), lines))
    return hf.BartConfig(vocab_size=len(tokenizer), **SIZES), tokenizer


def mbart(folder, lines, kind="MBart50Tokenizer"):
    pieces = pieces_model(folder / "sentencepiece.bpe.model", lines)
    if kind == "MBartTokenizer":
        pieces = [(one, 0.0) for one in SPECIAL] + pieces[3:]
    tokenizer = getattr(hf, kind)(vocab=pieces)
    return hf.MBartConfig(vocab_size=len(tokenizer), scale_embedding=True, **SIZES), tokenizer


def fsmt(folder, lines):
    learn_bpe(io.StringIO("\n".join(lines)), codes := io.StringIO(), 60)
    merges = codes.getvalue().splitlines()[1:]
    (folder / "merges.txt").write_text("".join(f"{one} 7\n" for one in merges), "utf-8")
    split, sizes = BPE(io.StringIO(codes.getvalue())).segment, {}
    for side, part in ("src", lines[::2]), ("tgt", lines[1::2]):
        found = split(" ".join(part).replace(".", " .")).split()
        symbols = (one.removesuffix("@@") if one.endswith("@@") else f"{one}</w>" for one in found)
        path = folder / f"vocab-{side}.json"
        sizes[f"{side}_vocab_size"] = write_vocabulary(path, [*SPECIAL, *symbols])
    files = (str(folder / one) for one in ("vocab-src.json", "vocab-tgt.json", "merges.txt"))
    return hf.FSMTConfig(langs=["de", "en"], **sizes, **SIZES), hf.FSMTTokenizer(
        ["de", "en"], *files
    )


CASES = {
    "t5": Case(t5, ("de", "en"), prompt="into English: "),
    "madlad": Case(madlad, ("de", "pt-BR"), prompt="<2pt-br> "),
    "mt5": Case(mt5),
    "marian": Case(marian),
    "marian-to-many": Case(
        lambda *given: marian(*given, [">>eng<<", ">>fra<<"]), (None, "fr"), prompt=">>fra<< "
    ),
    "m2m": Case(m2m, ("deu", "en"), source="de", forced="__en__"),
    "nllb": Case(nllb, ("de", "English"), source="deu_Latn", forced="eng_Latn"),
    "bart": Case(bart, forced="<s>"),
    "mbart50": Case(mbart, ("de", "en"), source="de_DE", forced="en_XX"),
    "mbart25": Case(
        lambda *given: mbart(*given, "MBartTokenizer"), ("de", "en"), source="de_DE", start="en_XX"
    ),
    "fsmt": Case(fsmt),
}


@torch.no_grad()
def save(name, folder, corpus, **changes):
    """Norms and biases are random too, and the layers are strong enough to change the output."""
    sides = ((corpus / f"train.{lang}").read_text("utf-8").splitlines() for lang in ("de", "en"))
    config, tokenizer = CASES[name].build(folder, [x for two in zip(*sides) for x in two][:600])  # noqa: B905
    config.update(changes)
    torch.manual_seed(1)
    model = hf.AutoModelForSeq2SeqLM.from_config(config)
    if name in ("madlad", "mt5"):
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for key, one in model.state_dict().items():
        if "norm" in key:
            one.add_(torch.randn_like(one) / 4)
        elif "embed_positions" not in key or "bart" in name:
            one.normal_(std=0.1 if ".q." in key else 0.3)
    if name == "bart":
        model.generation_config.forced_bos_token_id = 0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


_LM_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4, "vocab_size": 320}
_LM_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
_LM_SIZES |= {"pad_token_id": None, "bos_token_id": 0, "eos_token_id": 0}
_STRETCHED = {"rope_type": "llama3", "factor": 32.0, "rope_theta": 5e5}
_STRETCHED |= {
    "low_freq_factor": 1,
    "high_freq_factor": 4,
    "original_max_position_embeddings": 8192,
}
LANGUAGE_MODELS = {
    "llama": {"rms_norm_eps": 1e-2},
    "llama 3.2": {"rope_parameters": _STRETCHED, "tie_word_embeddings": True},
    "mistral": {},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "smollm3": {"no_rope_layer_interval": 2},
}


def save_language_model(name, folder, corpus):
    """A small random one, whose third layer writes nothing. Llama's has a start symbol."""
    tokenizer, kind = ByteLevelBPETokenizer(), name.split()[0]
    lines = lines_of(corpus / "train.en")[:50]
    tokenizer.train_from_iterator(lines, 300, special_tokens=["<s>"], show_progress=False)
    if kind == "llama":
        start = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
        tokenizer.post_processor = start
    torch.manual_seed(1)
    config = hf.AutoConfig.for_model(
        kind, **_LM_SIZES, max_position_embeddings=10**5, **LANGUAGE_MODELS[name]
    )
    model = hf.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for one in (one for one in model.parameters() if one.dim() == 1):
            one.add_(0.3 * torch.randn_like(one))
        model.model.layers[2].mlp.down_proj.weight.zero_()
        model.model.layers[2].self_attn.o_proj.weight.zero_()
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model
