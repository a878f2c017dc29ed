"""The model's flags.

The dataclass is flat, as a nested one does not compose on both fairseq builds. Defaults are
None, for "not given", so that presets and checkpoints can fill in the rest: see `architecture`.
"""

from dataclasses import field, fields, make_dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass

from depthplug.formats.fairseq_config import REFUSED, WIDTHS
from depthplug.nn.model_config import ModelConfig


def option(description: str, default: Any = None, **metadata: Any) -> Any:
    """A flag, as a field of a fairseq dataclass."""
    return field(default=default, metadata={"help": description, **metadata})


_FLAGS: dict[str, tuple[Any, Any]] = {
    **{one.name: (one.type, one.metadata) for one in fields(ModelConfig)},
    **dict.fromkeys(WIDTHS, (int, {"help": "must equal --decoder-embed-dim"})),
    **{name: (kind, {"help": "not supported", "refused": True}) for name, kind in REFUSED.items()},
}
_STACK_OPTIONS = (
    *("residual", "shared_layers", "latent_layers", "gate_speed", "checkpoint_activations"),
    *("recurrence", "thought_tokens", "loops"),
    *("activation_", "dropout", "attention_dropout"),
    *("rms_", "gated_ffn", "attention_head_dim", "key_heads", "qk_norm", "rotary_", "no_bias"),
    "init_std",
    *("no_token_positional_embeddings", "no_scale_embedding", "layernorm_embedding", "base_layers"),
)


def _flags(name: str, *own: str) -> type:
    """Those that any stack has, and those that start with one of `own`."""
    chosen = [
        (key, int, field(default=0, metadata=metadata))  # fairseq's trainer compares it with 0.
        if key == "base_layers"
        else (key, Optional[kind], field(default=None, metadata=metadata))
        for key, (kind, metadata) in _FLAGS.items()
        if key.startswith((*_STACK_OPTIONS, *own))
    ]
    config = make_dataclass(name, chosen, bases=(FairseqDataclass,))
    config.__module__ = __name__  # so that a config can be pickled for other ranks
    return config


DepthTransformerConfig = _flags("DepthTransformerConfig", "")
DepthMaskedLMConfig = _flags("DepthMaskedLMConfig", "encoder_", "max_source_positions")
DepthLMConfig = _flags(
    "DepthLMConfig",
    *("decoder_", "max_target_positions", "share_decoder_", "exit_untied"),
    *("sample_thought_tokens", "refinement_passes", "no_cross_token_recurrence", "no_kv_feedback"),
    *("adaptive_", "tie_adaptive_", "no_decoder_final_norm", "quant_noise_"),
)
