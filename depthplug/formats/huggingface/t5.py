"""T5, and what has its layers: T5 1.1, Flan-T5, mT5 and MADLAD-400."""

import re

from depthplug.formats.huggingface.family import Config, Family, Text, Weights, activation
from depthplug.formats.huggingface.files import Files
from depthplug.formats.huggingface.tokenizer import language_tokens, read_subwords
from depthplug.nn.model_config import STACKS, Options
from depthplug.text.subwords import build_segmenter
from depthplug.text.tags import NO_PAIR, TARGET, Frame, PublishedTags

_NAMES = (
    (r"block\.0\.layer\.0\.SelfAttention\.relative_attention_bias", "relative"),
    (r"final_layer_norm", "layer_norm"),
    (r"layer\.0\.layer_norm", "self_attn_layer_norm"),
    (r"(^decoder.*)layer\.1\.layer_norm", r"\1encoder_attn_layer_norm"),
    (r"layer\.\d\.layer_norm", "final_layer_norm"),
    (r"Attention\.o", "Attention.out"),
    (r"layer\.0\.SelfAttention\.(\w+)", r"self_attn.\1_proj"),
    (r"layer\.1\.EncDecAttention\.(\w+)", r"encoder_attn.\1_proj"),
    (r"layer\.\d\.DenseReluDense\.wi_1", "fc_gate"),
    (r"layer\.\d\.DenseReluDense\.wi(_0)?", "fc1"),
    (r"layer\.\d\.DenseReluDense\.wo", "fc2"),
    (r"\.block\.", ".layers."),
    (r"^lm_head", "decoder.output_projection"),
)


def _options(config: Config) -> Options:
    kind = config.get(
        "feed_forward_proj", "gated-gelu" if config["model_type"] == "mt5" else "relu"
    )
    sizes = {"embed_dim": "d_model", "ffn_embed_dim": "d_ff", "attention_heads": "num_heads"}
    return {
        **{f"{stack}_{ours}": config[theirs] for stack in STACKS for ours, theirs in sizes.items()},
        **dict.fromkeys(STACKS.values(), config.get("n_positions", 512)),
        **dict.fromkeys(("no_token_positional_embeddings", "no_scale_embedding", "rms_norm"), True),
        "encoder_layers": config["num_layers"],
        "decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
        "residual": "pre",
        "rms_epsilon": config.get("layer_norm_epsilon", 1e-6),
        "attention_head_dim": config["d_kv"],
        "relative_buckets": config.get("relative_attention_num_buckets", 32),
        "relative_distance": config.get("relative_attention_max_distance", 128),
        "gated_ffn": kind.startswith("gated-"),
        "activation_fn": activation("gelu_new" if kind == "gated-gelu" else kind.split("-")[-1]),
    }


def _weights(config: Config, given: Weights) -> Weights:
    """T5 has no biases, does not scale its attention, and may scale its last states."""
    weights = {}
    for name, tensor in given.items():
        if "EncDecAttention.relative" not in name:  # The first releases have one, which is unused.
            for pattern, replacement in _NAMES:
                name = re.sub(pattern, replacement, name)
            weights[name] = tensor * config["d_kv"] ** 0.5 if ".q_proj." in name else tensor
            if re.search(r"layers.*(_proj|fc\w+)\.weight", name):
                weights[name.replace("weight", "bias")] = tensor.new_zeros(len(tensor))
    was_tied = config["model_type"] == "t5" and config.get("tie_word_embeddings") is not False
    if config.get("scale_decoder_outputs", was_tied):
        last = "decoder.layer_norm.weight"
        weights[last] = weights[last].float() * config["d_model"] ** -0.5
    return weights


def _text(config: Config, files: Files) -> Text:
    """T5 is told its task in words, and MADLAD by a token. Any other reads the text as it is."""
    symbols, pipeline = read_subwords(files, "spiece.model", of_fairseq=False)
    layout, split = Frame(source_prefix=(TARGET,)), build_segmenter(pipeline).split
    if tokens := language_tokens(symbols, r"<2([a-z]{2,3}(?:[_-]\w+)?)>"):
        tokens = {lang: ("\u2581", *token) for lang, token in tokens.items()}  # as a first word
        return Text(symbols, symbols, pipeline, PublishedTags.between(tokens, layout))
    tasks = {
        f"{found[1]}-{found[2]}": task
        for name, task in (config.get("task_specific_params") or {}).items()
        if (found := re.fullmatch(r"translation_(\w+?)_to_(\w+)", name))
    }
    if not tasks:
        return Text(symbols, symbols, pipeline, PublishedTags.without_languages(Frame()))
    prompts = {pair: tuple(split(one.get("prefix", "").strip())) for pair, one in tasks.items()}
    # Flan-T5 has T5's list of tasks in its files, but follows any prompt.
    any_prompt = [NO_PAIR] * _options(config)["gated_ffn"]
    tags = PublishedTags(listed=(*any_prompt, *tasks), layout=layout, tokens=prompts)
    return Text(symbols, symbols, pipeline, tags, next(iter(tasks.values())))


T5 = Family(_options, _weights, _text)
