"""Every option of a model, with its default. fairseq's flags are made from this class."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from depthplug.base.errors import DepthplugError, check_at_least, check_between, check_choice, flag
from depthplug.base.user_dir import ADVICE
from depthplug.nn.blocks import FLAGS, parse_depths
from depthplug.nn.config import StackConfig
from depthplug.nn.halting import HALTING
from depthplug.nn.ops import ACTIVATIONS
from depthplug.nn.residuals import RESIDUALS

Options = dict[str, Any]
"""Some options by name."""

STACKS = {"encoder": "max_source_positions", "decoder": "max_target_positions"}
DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")
LAYERDROPS = tuple(f"{stack}_layerdrop" for stack in STACKS)
TRAINING_OPTIONS = (
    *DROPOUTS,
    *LAYERDROPS,
    "checkpoint_activations",
    "refinement_passes",
    "init_std",
)
"""Those that leave no trace in the network."""
BLOCK_OPTIONS = ("exit_blocks", "encoder_blocks", "exit_block_layers", "exit_block_ffn_dim")
ADDITIONS: dict[str, tuple[str, ...]] = {
    "halting": ("decoder.halting.",),
    "exit_untied": ("decoder.exit_projections.",),
    **dict.fromkeys(BLOCK_OPTIONS, ("encoder.blocks.", "decoder.blocks.")),
    "latent_layers": ("encoder.gates.", "decoder.gates."),
    **dict.fromkeys(("recurrence", "no_kv_feedback"), ("decoder.feedback.",)),
    **dict.fromkeys(("thought_tokens", "sample_thought_tokens", "no_cross_token_recurrence"), ()),
    "loops": (),
}
"""The options that fine-tuning may change, and the names of the parameters that are then new."""
FAMILY_OPTIONS = (
    *("rms_norm", "gated_ffn", "attention_head_dim", "relative_buckets", "relative_distance"),
    *("classifier_bias", "start_from_bos", "rms_epsilon", "no_bias", "qk_norm", "key_heads"),
    *("rotary_base", "rotary_stretch", "rotary_gap"),
)
"""Those that published models need."""
OWN_OPTIONS = (
    *FAMILY_OPTIONS,
    *("residual", "residual_block", "shared_layers", "gate_speed", "refinement_passes", "init_std"),
    *ADDITIONS,
)
"""Those that stock fairseq lacks."""


_LEAST = {"rms_epsilon": 1e-30, "rotary_base": 0, "rotary_stretch": 1, "init_std": 0}


def _option(default: Any, description: str, **metadata: Any) -> Any:
    return field(default=default, metadata={"help": description, **metadata})


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The defaults are fairseq's Transformer base. They serve a checkpoint that lacks an option."""

    residual: str | None = _option(
        None,
        f"residual design of both stacks: {', '.join(RESIDUALS)}; overrides --*-normalize-before",
    )
    residual_block: int = _option(
        0, "sublayers in a block of block-attnres; 0 takes whole layers, in at most 8 blocks"
    )
    halting: str = _option(
        "none", f"the classifier that chooses decoder exits: {', '.join(HALTING)}, or none"
    )
    exit_untied: bool = _option(False, "give each decoder exit a classifier of its own")
    exit_blocks: str = _option(
        "none", "decoder depths, such as 2,3, that end in layers of their own; all else is frozen"
    )
    encoder_blocks: str = _option("none", "encoder depths that have such layers too")
    exit_block_ffn_dim: int = _option(
        0, "feed-forward width of a block's layers, if they are to be narrower than the model's"
    )
    exit_block_layers: int = _option(1, "how many of such a depth's layers are its own; default 1")
    exit_block_copies: str = _option(
        "even", "the layers, such as 4,3,5, that new decoder blocks start as, depth after depth"
    )
    shared_layers: str = _option(
        "none", "use one layer's weights at every depth of: encoder, decoder, both or none"
    )
    latent_layers: str = _option(
        "none", "learn which layers to use in: encoder, decoder, both or none"
    )
    gate_speed: float = _option(1.0, "multiplies the learning rate of those layers' gates")
    recurrence: str = _option(
        "none", "what the decoder does with its top state: lrt, ponder or none"
    )
    thought_tokens: int = _option(0, "further walks over the decoder after each token")
    sample_thought_tokens: bool = _option(
        False, "train each batch with 0 to --thought-tokens, so that decoding may choose"
    )
    refinement_passes: int = _option(4, "training passes of a recurrent decoder; default 4")
    no_cross_token_recurrence: bool = _option(False, "only an LRT's thoughts get a memory")
    no_kv_feedback: bool = _option(False, "an LRT's memory stays out of the keys and values")
    loops: int = _option(1, "run the decoder's layers so many times")
    checkpoint_activations: bool = _option(
        False, "keep only each layer's input for the backward pass, and compute the rest again"
    )
    activation_fn: str = _option("relu", f"one of {', '.join(ACTIVATIONS)}")
    dropout: float = _option(0.1, "dropout after the embeddings and each sublayer")
    attention_dropout: float = _option(0.0, "dropout of the attention weights")
    activation_dropout: float = _option(
        0.0, "dropout inside the feed-forward network", argparse_alias="--relu-dropout"
    )

    encoder_layers: int = _option(6, "number of encoder layers")
    encoder_embed_dim: int = _option(512, "encoder width")
    encoder_ffn_embed_dim: int = _option(2048, "encoder feed-forward width")
    encoder_attention_heads: int = _option(8, "encoder attention heads")
    encoder_normalize_before: bool = _option(False, "pre-norm encoder")
    encoder_learned_pos: bool = _option(False, "learned source positions")
    encoder_layerdrop: float = _option(0.0, "chance that a training step skips an encoder layer")
    max_source_positions: int = _option(1024, "most tokens in a source")

    decoder_layers: int = _option(6, "number of decoder layers")
    decoder_embed_dim: int = _option(512, "decoder width")
    decoder_ffn_embed_dim: int = _option(2048, "decoder feed-forward width")
    decoder_attention_heads: int = _option(8, "decoder attention heads")
    decoder_normalize_before: bool = _option(False, "pre-norm decoder")
    decoder_learned_pos: bool = _option(False, "learned target positions")
    decoder_layerdrop: float = _option(0.0, "chance that a training step skips a decoder layer")
    max_target_positions: int = _option(1024, "most tokens in a target")

    share_decoder_input_output_embed: bool = _option(
        False, "tie the classifier to the decoder's embedding"
    )
    share_all_embeddings: bool = _option(False, "tie both embeddings and the classifier")
    no_token_positional_embeddings: bool = _option(False, "add no positions")
    no_scale_embedding: bool = _option(False, "do not scale embeddings by the root of the width")
    layernorm_embedding: bool = _option(False, "normalise the embeddings")

    rms_norm: bool = _option(False, "normalise by the root mean square alone, as T5 does")
    rms_epsilon: float = _option(1e-6, "is added to that mean square")
    gated_ffn: bool = _option(False, "multiply the feed-forward activations by a second product")
    attention_head_dim: int = _option(0, "width of a head; 0 divides the model's among the heads")
    key_heads: int = _option(0, "heads of keys and values, which groups of queries share; 0 is all")
    qk_norm: bool = _option(False, "normalise each head's query and key in self-attention")
    rotary_base: float = _option(0.0, "rotate queries and keys in place of added positions: 10000")
    rotary_stretch: float = _option(1.0, "slow the slowest rotations so many times, as Llama 3.1")
    rotary_gap: int = _option(0, "the last of each so many layers rotates nothing, as in SmolLM3")
    no_bias: bool = _option(False, "give the layers' products no bias")
    init_std: float = _option(0.0, "draw all matrices with this deviation; 0 draws as fairseq does")
    relative_buckets: int = _option(0, "bias self-attention by so many kinds of distance, as T5")
    relative_distance: int = _option(128, "the distance from which on all share one such bias")
    classifier_bias: bool = _option(False, "add a bias to the logits")
    start_from_bos: bool = _option(False, "start decoding from <s>, and not from </s>")

    def __post_init__(self) -> None:
        options = vars(self)
        for key in "attention_head_dim", "key_heads", "rotary_gap":
            check_at_least(key, options[key], 0)
        for key, least in _LEAST.items():
            check_between(key, options[key], least, 1e12)
        check_at_least("exit_block_layers", self.exit_block_layers, 1)
        check_at_least("exit_block_ffn_dim", self.exit_block_ffn_dim, 0)
        for stack, key in FLAGS.items():
            width = options[f"{stack}_ffn_embed_dim"]
            depths = parse_depths(options[key], options[f"{stack}_layers"], stack)
            if depths and self.exit_block_ffn_dim > width:
                raise DepthplugError(
                    f"--exit-block-ffn-dim {self.exit_block_ffn_dim}: "
                    f"must be at most the {stack}'s {width}"
                )
        if self.relative_buckets:
            check_at_least("relative_buckets", self.relative_buckets, 4)
            check_at_least("relative_distance", self.relative_distance, self.relative_buckets)
        check_choice("residual", self.residual or "pre", RESIDUALS, ADVICE)
        check_choice("recurrence", self.recurrence, ["lrt", "ponder", "none"])
        check_choice("activation_fn", self.activation_fn, ACTIVATIONS)
        check_choice("halting", self.halting, [*HALTING, "none"])
        for key in "shared_layers", "latent_layers":
            check_choice(key, options[key], [*STACKS, "both", "none"])
        for key in "residual_block", "thought_tokens", "loops", "refinement_passes":
            check_at_least(key, options[key], int(key in ("loops", "refinement_passes")))
        if (passes := self.refinement_passes) < (thoughts := self.thought_tokens):
            raise DepthplugError(
                f"--refinement-passes {passes} must be at least --thought-tokens {thoughts}"
            )
        if not 0 < self.gate_speed < math.inf:
            raise DepthplugError(f"--gate-speed {self.gate_speed}: must be above 0")
        if self.halting != "none" and self.decoder_layers == 1:
            raise DepthplugError(f"--halting {self.halting} needs --decoder-layers 2 or more")
        for key in *DROPOUTS, *LAYERDROPS:
            if not 0 <= options[key] <= 1:
                raise DepthplugError(f"{flag(key)} {options[key]}: must be between 0 and 1")
        for stack, positions in STACKS.items():
            width, heads = f"{stack}_embed_dim", f"{stack}_attention_heads"
            for key in f"{stack}_layers", f"{stack}_ffn_embed_dim", width, heads, positions:
                check_at_least(key, options[key], 1)
            if options[width] % options[heads] and not self.attention_head_dim:
                raise DepthplugError(
                    f"{flag(width)} {options[width]} must be a multiple of "
                    f"{flag(heads)} {options[heads]}"
                )
        widths = self.encoder_embed_dim, self.decoder_embed_dim
        if self.share_all_embeddings and widths[0] != widths[1]:
            raise DepthplugError(
                f"--share-all-embeddings needs --encoder-embed-dim {widths[0]} "
                f"to equal --decoder-embed-dim {widths[1]}"
            )

    @property
    def flags(self) -> Options:
        return {key: value for key, value in asdict(self).items() if value is not None}

    @property
    def designs(self) -> str:
        """The residual design, whichever flags chose it."""
        return " and ".join(sorted({self.stack(name).residual for name in STACKS}))

    def stack(self, name: str, pairs: tuple[str, ...] = ()) -> StackConfig:
        """The "encoder" or "decoder", for a model of some language `pairs`."""
        own = {key.removeprefix(f"{name}_"): value for key, value in vars(self).items()}
        positions = "learned" if own["learned_pos"] else "sinusoidal"
        of_decoder = {
            "halting": None if self.halting == "none" else self.halting,
            "untied_exits": self.exit_untied,
            "classifier_bias": self.classifier_bias,
            "starts_from_bos": self.start_from_bos,
            "recurrence": None if self.recurrence == "none" else self.recurrence,
            "sampled_thoughts": self.sample_thought_tokens,
            "cross_token": not self.no_cross_token_recurrence,
            "kv_feedback": not self.no_kv_feedback,
            **{key: own[key] for key in ("thought_tokens", "loops", "refinement_passes")},
        }
        return StackConfig(
            width=own["embed_dim"],
            ffn_width=own["ffn_embed_dim"],
            heads=own["attention_heads"],
            residual=self.residual or ("pre" if own["normalize_before"] else "post"),
            residual_block=self.residual_block or None,
            max_positions=own[STACKS[name]],
            activation=self.activation_fn,
            positions="none"
            if self.no_token_positional_embeddings or self.rotary_base
            else positions,
            scale_embedding=not self.no_scale_embedding,
            normalize_embedding=self.layernorm_embedding,
            shared_layers=self.shared_layers in (name, "both"),
            gated=self.latent_layers in (name, "both"),
            pairs=pairs,
            exit_blocks=parse_depths(vars(self)[FLAGS[name]], own["layers"], name),
            block_layers=self.exit_block_layers,
            block_ffn_width=self.exit_block_ffn_dim or None,
            own_head_width=self.attention_head_dim or None,
            own_key_heads=self.key_heads or None,
            bias=not self.no_bias,
            **{x: own[x] for x in ("rms_norm", "gated_ffn", "qk_norm", *_LEAST)},
            **{x: own[x] for x in ("relative_buckets", "relative_distance", "rotary_gap")},
            **{key: own[key] for key in ("layers", "layerdrop", "gate_speed", *DROPOUTS)},
            checkpoint_activations=self.checkpoint_activations,
            **(of_decoder if name == "decoder" else {"decoder_layers": self.decoder_layers}),
        )
