"""A model's options in any form of fairseq's config."""

import re
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from typing import Any

from depthplug.base.errors import DepthplugError, flag
from depthplug.nn.model_config import ModelConfig, Options
from depthplug.nn.presets import PRESETS, TRANSLATION

STOCK_ARCHITECTURES = (
    *("transformer", "transformer_tiny", "transformer_iwslt_de_en", "transformer_wmt_en_de"),
    *("transformer_wmt_en_de_big", "transformer_wmt_en_de_big_t2t"),
    *("transformer_vaswani_wmt_en_de_big", "transformer_vaswani_wmt_en_fr_big"),
)
_BART: Options = {
    **dict.fromkeys(("encoder_learned_pos", "decoder_learned_pos", "layernorm_embedding"), True),
    **{"share_all_embeddings": True, "activation_fn": "gelu"},
}
"""What the first releases leave to the architecture."""
_OTHER_MODELS = re.compile("_(lm|align|pointer|from|pipeline|monotonic|xl|ulm)")
WIDTHS = "decoder_input_dim", "decoder_output_dim"
REFUSED: dict[str, type] = {
    **dict.fromkeys(("encoder_layers_to_keep", "decoder_layers_to_keep"), str),
    **{"adaptive_input": bool, "adaptive_softmax_cutoff": str, "tie_adaptive_weights": bool},
    **dict.fromkeys(("merge_src_tgt_embed", "no_cross_attention", "cross_self_attention"), bool),
    **{"no_decoder_final_norm": bool, "base_layers": int},
    **dict.fromkeys(("quant_noise_pq", "quant_noise_scalar"), float),
    **dict.fromkeys(("encoder_xformers_att_config", "decoder_xformers_att_config"), str),
    **{"encoder_embed_path": str, "decoder_embed_path": str, "offload_activations": bool},
}
"""The stock options that are parsed only so that they can be refused by name."""
_WITHOUT_TRACE = "encoder_embed_path", "decoder_embed_path", "offload_activations"
_ADVICE = {
    "encoder_layers_to_keep": ": use --encoder-depth",
    "decoder_layers_to_keep": ": use --decoder-depth",
    "merge_src_tgt_embed": ": use --share-all-embeddings",
}


def flatten(config: Any) -> Options:
    """Any form of fairseq config as a flat dict of the values that are set."""
    if is_dataclass(config) and not isinstance(config, type):
        config = asdict(config)
    flat = {}
    for key, value in (config if isinstance(config, Mapping) else vars(config)).items():
        if isinstance(value, Mapping):
            flat.update({f"{key}_{inner}": item for inner, item in flatten(value).items()})
        elif value is not None:
            flat[key] = value
    return flat


def architecture_name(flat: Options) -> str:
    return str(flat.get("_name") or flat.get("arch") or TRANSLATION)


def is_bart(name: str) -> bool:
    return bool(re.fullmatch(r"m?bart(_\w+)?", name))


def _is_preset(name: str, flat: Options) -> bool:
    """Of a release's own, such as transformer_18_18. Its checkpoint has all that it sets."""
    is_transformer = name.startswith("transformer_") and not _OTHER_MODELS.search(name)
    return (is_transformer or is_bart(name)) and "encoder_layers" in flat


def model_options(name: str, flat: Options, *, trained: bool) -> Options:
    """Those that a flat config sets. A `trained` one may have what left no trace in its network."""
    if flat.get("moe_expert_count"):
        raise DepthplugError("it is a mixture of experts, and depthplug takes only dense models")
    if name not in (*PRESETS, *STOCK_ARCHITECTURES) and not (trained and _is_preset(name, flat)):
        raise DepthplugError(
            f"architecture '{name}' is not supported: depthplug takes "
            f"{', '.join(PRESETS)} and fairseq's own `transformer` and `bart` architectures"
        )
    for key in REFUSED:
        if flat.get(key) and not (trained and key in _WITHOUT_TRACE):
            advice = _ADVICE.get(key, "")
            raise DepthplugError(f"{flag(key)} is not supported by depth_transformer{advice}")
    known = *(one.name for one in fields(ModelConfig)), *WIDTHS
    options = {**_BART, "no_scale_embedding": name.startswith("bart")} if is_bart(name) else {}
    options |= {key: flat[key] for key in known if key in flat}
    if flat.get("relu_dropout") and not flat.get("activation_dropout"):
        options["activation_dropout"] = flat["relu_dropout"]
    if "activation_fn" in options:  # It may be one of fairseq's enums.
        options["activation_fn"] = str(options["activation_fn"])
    return options
