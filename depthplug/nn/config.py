"""Sizes and options of one stack of layers."""

from dataclasses import dataclass

PRECISIONS = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "int8": "int8"}
"""Those of decoding, with the type of their matrices. In int8, all else is fp32."""
PRECISION_NAMES = {dtype: name for name, dtype in PRECISIONS.items()}


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    """What an encoder or a decoder is built from."""

    layers: int
    width: int
    ffn_width: int
    heads: int
    residual: str
    max_positions: int
    activation: str = "relu"
    positions: str = "sinusoidal"  # or "learned", or "none"
    scale_embedding: bool = True
    normalize_embedding: bool = False
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    shared_layers: bool = False
    layerdrop: float = 0.0
    checkpoint_activations: bool = False
    gated: bool = False
    gate_speed: float = 1.0
    pairs: tuple[str, ...] = ()  # of a multilingual model, such as "en-de"
    rms_norm: bool = False
    rms_epsilon: float = 1e-6
    gated_ffn: bool = False
    bias: bool = True
    init_std: float = 0.0
    rotary_base: float = 0.0
    rotary_stretch: float = 1.0
    rotary_gap: int = 0
    qk_norm: bool = False
    own_key_heads: int | None = None
    own_head_width: int | None = None
    relative_buckets: int = 0
    relative_distance: int = 128
    exit_blocks: tuple[int, ...] = ()  # their depths
    block_layers: int = 1
    block_ffn_width: int | None = None
    # For the residual design:
    sublayers: int = 2  # of a layer. A stack with cross-attention sets it to 3.
    decoder_layers: int = 0  # of the decoder that reads this encoder, if any
    residual_block: int | None = None
    # Of a decoder alone:
    classifier_bias: bool = False
    starts_from_bos: bool = False
    halting: str | None = None  # or a key of HALTING
    untied_exits: bool = False
    recurrence: str | None = None  # or "lrt", or "ponder"
    thought_tokens: int = 0
    sampled_thoughts: bool = False
    loops: int = 1
    cross_token: bool = True
    kv_feedback: bool = True
    refinement_passes: int = 4

    @property
    def head_width(self) -> int:
        return self.own_head_width or self.width // self.heads

    @property
    def key_heads(self) -> int:
        return self.own_key_heads or self.heads

    @property
    def key_width(self) -> int:
        """Of all heads' keys together, and so of their values."""
        return self.key_heads * self.head_width

    @property
    def is_recurrent(self) -> bool:
        """Whether a token depends on the top layer's output."""
        return self.recurrence is not None or self.loops > 1
