"""The kinds of model, their presets, and the defaults below those."""

from typing import Any

from depthplug.models import recurrence

TRANSLATION, LM, MASKED_LM = "depth_transformer", "depth_transformer_lm", "depth_masked_lm"
KINDS = {
    TRANSLATION: "a translation model",
    LM: "a language model",
    MASKED_LM: "a masked language model",
}

PRESETS: dict[str, dict[str, Any]] = {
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

# Stock fairseq's Transformer base. They also serve a checkpoint that predates an option.
DEFAULTS: dict[str, Any] = {
    **recurrence.DEFAULTS,
    "residual_block": 0,
    "halting": "none",
    "exit_untied": False,
    "shared_layers": "none",
    "latent_layers": "none",
    "gate_speed": 1.0,
    "checkpoint_activations": False,
    "encoder_layerdrop": 0.0,
    "decoder_layerdrop": 0.0,
    "activation_fn": "relu",
    "dropout": 0.1,
    "attention_dropout": 0.0,
    "activation_dropout": 0.0,
    "encoder_layers": 6,
    "decoder_layers": 6,
    "encoder_embed_dim": 512,
    "encoder_ffn_embed_dim": 2048,
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
    "encoder_normalize_before": False,
    "decoder_normalize_before": False,
    "encoder_learned_pos": False,
    "decoder_learned_pos": False,
    "max_source_positions": 1024,
    "max_target_positions": 1024,
    "share_decoder_input_output_embed": False,
    "share_all_embeddings": False,
    "no_token_positional_embeddings": False,
    "no_scale_embedding": False,
    "layernorm_embedding": False,
}
