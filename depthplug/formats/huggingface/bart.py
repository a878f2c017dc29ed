"""BART and mBART. The other families that came from fairseq build on their names."""

from functools import partial

from depthplug.base.errors import DepthplugError
from depthplug.formats.huggingface.family import Config, Family, Text, Weights, activation
from depthplug.formats.huggingface.files import Files
from depthplug.formats.huggingface.tokenizer import language_tokens, read_subwords
from depthplug.nn.model_config import STACKS, Options
from depthplug.text.tags import TAGS_FIRST, TAGS_LAST, Frame, PublishedTags

_RENAMED = {
    "lm_head.weight": "decoder.output_projection.weight",
    "final_logits_bias": "decoder.output_projection.bias",
}
_TIED = (
    *("model.shared.weight", "model.decoder.embed_tokens.weight"),
    *("lm_head.weight", "model.encoder.embed_tokens.weight"),
)


def options(config: Config, *, residual: str, learned: bool, normalized: bool = False) -> Options:
    """`learned` is said of the positions, and `normalized` of the embeddings."""
    found: Options = {}
    for stack, positions in STACKS.items():
        found |= {
            f"{stack}_embed_dim": config["d_model"],
            f"{stack}_ffn_embed_dim": config[f"{stack}_ffn_dim"],
            **{key: config[key] for key in (f"{stack}_layers", f"{stack}_attention_heads")},
            f"{stack}_learned_pos": learned,
            positions: config["max_position_embeddings"],
        }
    return {
        **found,
        "residual": residual,
        "layernorm_embedding": normalized,
        "no_scale_embedding": not config["scale_embedding"],
        "activation_fn": activation(config["activation_function"]),
    }


def weights(config: Config, given: Weights, *, learned: bool = True) -> Weights:
    """Without `learned` positions, any table of them is left out.

    Some files of tied tables also hold stale copies, which transformers 4 replaces as it ties them.
    """
    if config.get("tie_word_embeddings", config["model_type"] != "fsmt"):
        first = next((name for name in _TIED if name in given), None)
        stale = _TIED if first == _TIED[0] else _TIED[1:3]
        given = {name: one for name, one in given.items() if name == first or name not in stale}
    return {
        _RENAMED.get(name, name.removeprefix("model.")): one.flatten() if "logits" in name else one
        for name, one in given.items()
        if (learned or "embed_positions" not in name) and ("logits" not in name or one.any())
    }


def _bart_text(config: Config, files: Files) -> Text:
    symbols, pipeline = read_subwords(files, None, of_fairseq=True)
    layout = Frame(source_prefix=("<s>",))
    return Text(symbols, symbols, pipeline, PublishedTags.without_languages(layout))


def _mbart_text(config: Config, files: Files) -> Text:
    """mBART-50 puts a language's token first, and the 25 languages before it put theirs last."""
    symbols, pipeline = read_subwords(files, "sentencepiece.bpe.model", of_fairseq=True)
    if not (tokens := language_tokens(symbols, "([a-z]{2}_[A-Z]{2})")):
        raise DepthplugError("its tokenizer's files do not list its languages: add tokenizer.json")
    named = files.json("tokenizer_config.json", required=False).get("tokenizer_class")
    is_first = "50" in named if named else len(tokens) > 25
    tags = PublishedTags.between(tokens, TAGS_FIRST if is_first else TAGS_LAST)
    return Text(symbols, symbols, pipeline, tags)


_learned = partial(options, learned=True, normalized=True)
BART = Family(partial(_learned, residual="post"), weights, _bart_text)
MBART = Family(partial(_learned, residual="pre"), weights, _mbart_text)
