"""The kinds of model, and the named sets of their options."""

from depthplug.base.errors import DepthplugError, check_choice, flag
from depthplug.nn import combinations
from depthplug.nn.config import StackConfig
from depthplug.nn.model_config import STACKS, ModelConfig, Options

TRANSLATION, LM, MASKED_LM = "depth_transformer", "depth_transformer_lm", "depth_masked_lm"
KINDS = {
    TRANSLATION: "a translation model",
    LM: "a language model",
    MASKED_LM: "a masked language model",
}

PRESETS: dict[str, Options] = {
    "depth_transformer": {},
    "depth_transformer_tiny": {
        "encoder_embed_dim": 128,
        "encoder_ffn_embed_dim": 512,
        "encoder_attention_heads": 4,
        "decoder_attention_heads": 4,
        "encoder_normalize_before": True,
        "decoder_normalize_before": True,
        "share_all_embeddings": True,
    },
    "depth_transformer_iwslt_de_en": {
        "encoder_ffn_embed_dim": 1024,
        "decoder_embed_dim": 256,
        "encoder_attention_heads": 4,
        "decoder_attention_heads": 4,
        "dropout": 0.3,
    },
    "depth_transformer_big": {
        "encoder_embed_dim": 1024,
        "encoder_ffn_embed_dim": 4096,
        "encoder_attention_heads": 16,
        "decoder_attention_heads": 16,
        "dropout": 0.3,
    },
    # fairseq's transformer_lm.
    LM: {"decoder_normalize_before": True},
    # RoBERTa base, but pre-norm.
    MASKED_LM: {
        "encoder_layers": 12,
        "encoder_embed_dim": 768,
        "encoder_ffn_embed_dim": 3072,
        "encoder_attention_heads": 12,
        "encoder_normalize_before": True,
        "encoder_learned_pos": True,
        "activation_fn": "gelu",
        "attention_dropout": 0.1,
        "decoder_attention_heads": 1,  # It has no decoder, and this fits any width.
    },
}
_ONLY_STACK = {LM: "decoder", MASKED_LM: "encoder"}


def _check_heads(name: str, config: StackConfig) -> None:
    if config.heads % config.key_heads:
        raise DepthplugError(
            f"--key-heads {config.key_heads} must divide --{name}-attention-heads {config.heads}"
        )
    if config.rotary_base and config.head_width % 2:
        raise DepthplugError(
            f"--rotary-base needs heads of an even width, but the {name}'s have {config.head_width}"
        )


def resolve(name: str, given: Options) -> ModelConfig:
    """Complete the `given` options from the preset `name` and the defaults, and check them."""
    options = {**PRESETS.get(name, {}), **given}
    for size in "embed_dim", "ffn_embed_dim":
        key = f"encoder_{size}"
        options.setdefault(f"decoder_{size}", options.get(key, getattr(ModelConfig, key)))
    for key in "decoder_input_dim", "decoder_output_dim":
        if int(value := options.pop(key, 0)) not in (0, options["decoder_embed_dim"]):
            raise DepthplugError(
                f"{flag(key)} {value} is not supported: it must equal "
                f"--decoder-embed-dim {options['decoder_embed_dim']}"
            )
    if options.get("share_all_embeddings"):
        options["share_decoder_input_output_embed"] = True
    for stack in STACKS if "residual" in options else ():
        options[f"{stack}_normalize_before"] = options["residual"] == "pre"
    for key in ("shared_layers", "latent_layers") if name in _ONLY_STACK else ():
        check_choice(key, options.get(key, "none"), [_ONLY_STACK[name], "none"])
    config = ModelConfig(**options)
    stacks = {stack: config.stack(stack) for stack in STACKS}
    for stack in [_ONLY_STACK[name]] if name in _ONLY_STACK else STACKS:
        _check_heads(stack, stacks[stack])
    combinations.check_stacks(stacks, {**config.flags, "arch": name})
    return config
