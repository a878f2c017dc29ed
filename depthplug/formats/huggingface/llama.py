"""Language models with Llama's layers: Llama, Mistral, Qwen 2 and 3, and SmolLM."""

import re

import torch

from depthplug.base.errors import DepthplugError
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.huggingface.family import Config, Weights, activation
from depthplug.formats.huggingface.files import Files
from depthplug.formats.huggingface.numbering import Numbering
from depthplug.nn.model_config import Options
from depthplug.nn.presets import LM, resolve
from depthplug.nn.rotary import STRETCHED_FROM, STRETCHED_TURNS
from depthplug.nn.traits import Traits
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.pipeline import Pipeline
from depthplug.text.running import RUNNING
from depthplug.text.subwords import Tokenizers
from depthplug.text.vocabulary import Vocabulary

TYPES = "llama", "mistral", "qwen2", "qwen3", "smollm3"
_MOST_POSITIONS, _SAMPLE = 8192, 1024
_NAMES = (
    (r"^lm_head", "output_projection"),
    (r"^model\.", ""),
    (r"^norm\.", "layer_norm."),
    (r"input_layernorm", "self_attn_layer_norm"),
    (r"post_attention_layernorm", "final_layer_norm"),
    (r"\.o_proj", ".out_proj"),
    (r"([qk])_norm\.weight", r"\1_gain"),
    (r"mlp\.gate_proj", "fc1"),  # What they call the gate is what is activated.
    (r"mlp\.up_proj", "fc_gate"),
    (r"mlp\.down_proj", "fc2"),
)
_TABLE, _CLASSIFIER = "decoder.embed_tokens.weight", "decoder.output_projection.weight"


def _rotation(config: Config) -> Options:
    """transformers 5 keeps in `rope_parameters` what was in `rope_theta` and `rope_scaling`."""
    own = {**config, **(config.get("rope_parameters") or {}), **(config.get("rope_scaling") or {})}
    kind, layers = own.get("rope_type", own.get("type", "default")), config["num_hidden_layers"]
    names = "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"
    is_stretched = kind == "llama3" and [*map(own.get, names)] == [STRETCHED_FROM, *STRETCHED_TURNS]
    if not (is_stretched or kind == "default") or own.get("partial_rotary_factor", 1) != 1:
        raise DepthplugError(f"its rotary positions ({kind}) are neither plain nor Llama 3.1's")
    gap = config.get("no_rope_layer_interval", 4) if config["model_type"] == "smollm3" else 0
    rotated = [int(not gap or bool(layer % gap)) for layer in range(1, layers + 1)]
    if config.get("no_rope_layers") not in (None, rotated):
        raise DepthplugError("its no_rope_layers do not follow its no_rope_layer_interval")
    return {
        "rotary_base": float(own.get("rope_theta", 10_000)),
        "rotary_stretch": float(own["factor"]) if is_stretched else 1.0,
        "rotary_gap": gap,
    }


def _options(config: Config) -> Options:
    """Within a sliding window, attention is the usual one."""
    slides = config.get("use_sliding_window", config["model_type"] == "mistral")
    limits = _MOST_POSITIONS, config["max_position_embeddings"], slides and config["sliding_window"]
    return {
        **_rotation(config),
        **dict.fromkeys(("no_scale_embedding", "rms_norm", "gated_ffn", "classifier_bias"), True),
        "decoder_layers": config["num_hidden_layers"],
        "decoder_embed_dim": config["hidden_size"],
        "decoder_ffn_embed_dim": config["intermediate_size"],
        "decoder_attention_heads": config["num_attention_heads"],
        "key_heads": config.get("num_key_value_heads") or 0,
        "attention_head_dim": config.get("head_dim") or 0,
        "max_target_positions": min(filter(None, limits)),
        "residual": "pre",
        "rms_epsilon": config.get("rms_norm_eps", 1e-6),
        "qk_norm": config["model_type"] == "qwen3",
        "activation_fn": activation(config.get("hidden_act", "silu")),
    }


def _weights(given: Weights) -> Weights:
    """If some products have a bias, as in Qwen 2, the others get zeros."""
    weights = {}
    for name, tensor in given.items():
        for pattern, replacement in _NAMES:
            name = re.sub(pattern, replacement, name)
        if not name.endswith("inv_freq"):  # The first releases stored their rates.
            weights[f"decoder.{name}"] = tensor
    has_bias = any(one.endswith(".bias") for one in weights)
    for name, tensor in list(weights.items()) if has_bias else ():
        if re.search(r"(_proj|fc\w+)\.weight", name):
            weights.setdefault(name.replace("weight", "bias"), tensor.new_zeros(len(tensor)))
    return weights


def read_language_model(config: Config, files: Files) -> Checkpoint:
    for name in config.get("architectures") or ():
        if not name.endswith("ForCausalLM"):
            raise DepthplugError(f"it is a {name}, which does not predict the next token")
    if "quantization_config" in config:
        raise DepthplugError("its weights are quantised: open the model that they were made from")
    pipeline = Pipeline(subwords="tokenizers", subword_model=files.read("tokenizer.json"))
    options, start = _options(config), Tokenizers(pipeline.subword_model).start()
    weights = _weights(files.weights())
    options["no_bias"] = not any(one.endswith(".bias") for one in weights)
    table = weights[_TABLE] if _TABLE in weights else weights[_CLASSIFIER]
    classifier = weights.get(_CLASSIFIER, table) if config.get("tie_word_embeddings") else None
    is_tied = classifier is not None and torch.equal(classifier, table)
    numbering = Numbering.after_specials(len(table), start or 0)
    weights[_TABLE] = table = numbering.table(table)
    weights[_CLASSIFIER] = table if is_tied else numbering.table(weights[_CLASSIFIER])
    weights["decoder.output_projection.bias"] = numbering.new_bias()
    resolved = resolve(LM, options | {"share_decoder_input_output_embed": is_tied})
    vocabulary = Vocabulary(
        source_lang=UNKNOWN_LANGUAGE,
        target_lang=UNKNOWN_LANGUAGE,
        source_dictionary=numbering.dictionary,
        target_dictionary=numbering.dictionary,
        pipeline=pipeline,
    )
    return Checkpoint(
        *(files.folder, resolved, weights, vocabulary, (None, None), None, LM),
        task={"sample_break_mode": RUNNING, "tokens_per_sample": _SAMPLE},
        traits=Traits(only_depths={"decoder": (resolved.decoder_layers,)}),
    )
