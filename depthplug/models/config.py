"""The model's flags.

The dataclass is flat, as a nested one does not compose on both fairseq builds. Defaults are
None, for "not given", so that presets and checkpoints can fill in the rest: see `architecture`.
"""

from dataclasses import dataclass, field, fields, make_dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass

from depthplug.nn.halting import HALTING
from depthplug.nn.layers import ACTIVATIONS
from depthplug.nn.residuals import RESIDUALS


def option(description: str, default: Any = None, **metadata: Any) -> Any:
    """A flag, as a field of a fairseq dataclass."""
    return field(default=default, metadata={"help": description, **metadata})


def _refused(*, default: int | None = None, training_only: bool = False, advice: str = "") -> Any:
    """A stock option that is parsed only so that it can be refused by name.

    One that is `training_only` leaves no trace in the trained network, so a checkpoint may have it.
    """
    return option(
        "not supported", default, refused=True, training_only=training_only, advice=advice
    )


@dataclass
class DepthTransformerConfig(FairseqDataclass):
    residual: Optional[str] = option(
        f"residual design of both stacks: {', '.join(RESIDUALS)}; overrides --*-normalize-before"
    )
    residual_block: Optional[int] = option(
        "sublayers in a block of block-attnres; 0 takes whole layers, in at most 8 blocks"
    )
    halting: Optional[str] = option(
        f"the classifier that chooses decoder exits: {', '.join(HALTING)}, or none"
    )
    exit_untied: Optional[bool] = option("give each decoder exit a classifier of its own")
    shared_layers: Optional[str] = option(
        "use one layer's weights at every depth of: encoder, decoder, both or none"
    )
    latent_layers: Optional[str] = option(
        "learn which layers to use in: encoder, decoder, both or none"
    )
    gate_speed: Optional[float] = option("multiplies the learning rate of those layers' gates")
    recurrence: Optional[str] = option(
        "what the decoder does with its top state: lrt, ponder or none"
    )
    thought_tokens: Optional[int] = option("further walks over the decoder after each token")
    sample_thought_tokens: Optional[bool] = option(
        "train each batch with 0 to --thought-tokens, so that decoding may choose"
    )
    refinement_passes: Optional[int] = option("training passes of a recurrent decoder; default 4")
    no_cross_token_recurrence: Optional[bool] = option("only an LRT's thoughts get a memory")
    no_kv_feedback: Optional[bool] = option("an LRT's memory stays out of the keys and values")
    loops: Optional[int] = option("run the decoder's layers so many times")
    checkpoint_activations: Optional[bool] = option(
        "keep only each layer's input for the backward pass, and compute the rest again"
    )
    activation_fn: Optional[str] = option(f"one of {', '.join(ACTIVATIONS)}")
    dropout: Optional[float] = option("dropout after the embeddings and each sublayer")
    attention_dropout: Optional[float] = option("dropout of the attention weights")
    activation_dropout: Optional[float] = option(
        "dropout inside the feed-forward network", argparse_alias="--relu-dropout"
    )

    encoder_layers: Optional[int] = option("number of encoder layers")
    encoder_embed_dim: Optional[int] = option("encoder width")
    encoder_ffn_embed_dim: Optional[int] = option("encoder feed-forward width")
    encoder_attention_heads: Optional[int] = option("encoder attention heads")
    encoder_normalize_before: Optional[bool] = option("pre-norm encoder")
    encoder_learned_pos: Optional[bool] = option("learned source positions")
    encoder_layerdrop: Optional[float] = option(
        "chance that a training step skips an encoder layer"
    )
    max_source_positions: Optional[int] = option("most tokens in a source")

    decoder_layers: Optional[int] = option("number of decoder layers")
    decoder_embed_dim: Optional[int] = option("decoder width")
    decoder_ffn_embed_dim: Optional[int] = option("decoder feed-forward width")
    decoder_attention_heads: Optional[int] = option("decoder attention heads")
    decoder_normalize_before: Optional[bool] = option("pre-norm decoder")
    decoder_learned_pos: Optional[bool] = option("learned target positions")
    decoder_layerdrop: Optional[float] = option("chance that a training step skips a decoder layer")
    max_target_positions: Optional[int] = option("most tokens in a target")

    share_decoder_input_output_embed: Optional[bool] = option(
        "tie the classifier to the decoder's embedding"
    )
    share_all_embeddings: Optional[bool] = option("tie both embeddings and the classifier")
    no_token_positional_embeddings: Optional[bool] = option("add no positions")
    no_scale_embedding: Optional[bool] = option("do not scale embeddings by the root of the width")
    layernorm_embedding: Optional[bool] = option("normalise the embeddings")
    decoder_input_dim: Optional[int] = option("must equal --decoder-embed-dim")
    decoder_output_dim: Optional[int] = option("must equal --decoder-embed-dim")

    encoder_layers_to_keep: Optional[str] = _refused(advice="use --encoder-depth")
    decoder_layers_to_keep: Optional[str] = _refused(advice="use --decoder-depth")
    adaptive_input: Optional[bool] = _refused()
    adaptive_softmax_cutoff: Optional[str] = _refused()
    tie_adaptive_weights: Optional[bool] = _refused()
    merge_src_tgt_embed: Optional[bool] = _refused(advice="use --share-all-embeddings")
    no_cross_attention: Optional[bool] = _refused()
    cross_self_attention: Optional[bool] = _refused()
    no_decoder_final_norm: Optional[bool] = _refused()
    base_layers: int = _refused(default=0)  # fairseq's trainer compares it with 0
    quant_noise_pq: Optional[float] = _refused()
    quant_noise_scalar: Optional[float] = _refused()
    encoder_xformers_att_config: Optional[str] = _refused()
    decoder_xformers_att_config: Optional[str] = _refused()
    encoder_embed_path: Optional[str] = _refused(training_only=True)
    decoder_embed_path: Optional[str] = _refused(training_only=True)
    offload_activations: Optional[bool] = _refused(training_only=True)


_STACK_OPTIONS = (
    *("residual", "shared_layers", "latent_layers", "gate_speed", "checkpoint_activations"),
    *("recurrence", "thought_tokens", "loops"),
    *("activation_", "dropout", "attention_dropout"),
    *("no_token_positional_embeddings", "no_scale_embedding", "layernorm_embedding", "base_layers"),
)


def _one_stack(name: str, *own: str) -> type:
    """The flags that any stack has, and those that start with one of `own`."""
    chosen = [
        (one.name, one.type, field(default=one.default, metadata=one.metadata))
        for one in fields(DepthTransformerConfig)
        if one.name.startswith((*_STACK_OPTIONS, *own))
    ]
    config = make_dataclass(name, chosen, bases=(FairseqDataclass,))
    config.__module__ = __name__  # so that a config can be pickled for other ranks
    return config


DepthMaskedLMConfig = _one_stack("DepthMaskedLMConfig", "encoder_", "max_source_positions")
DepthLMConfig = _one_stack(
    "DepthLMConfig",
    *("decoder_", "max_target_positions", "share_decoder_", "exit_untied"),
    *("sample_thought_tokens", "refinement_passes", "no_cross_token_recurrence", "no_kv_feedback"),
    *("adaptive_", "tie_adaptive_", "no_decoder_final_norm", "quant_noise_"),
)
