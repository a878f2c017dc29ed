"""From flags or a stored config to one complete, checked set of model options."""

import math
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from typing import Any

from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_NAME_REGISTRY

from depthplug import combinations
from depthplug.base.errors import DepthplugError, check_at_least, check_choice, flag
from depthplug.models import recurrence
from depthplug.models.config import DepthTransformerConfig
from depthplug.models.presets import DEFAULTS, LM, MASKED_LM, PRESETS
from depthplug.nn.config import StackConfig
from depthplug.nn.halting import HALTING
from depthplug.nn.layers import ACTIVATIONS
from depthplug.nn.residuals import RESIDUALS

Options = dict[str, Any]

STACKS = {"encoder": "max_source_positions", "decoder": "max_target_positions"}
DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")
LAYERDROPS = tuple(f"{stack}_layerdrop" for stack in STACKS)
TRAINING_OPTIONS = (*DROPOUTS, *LAYERDROPS, "checkpoint_activations", "refinement_passes")
"""Those that leave no trace in the network."""
ADDITIONS: dict[str, tuple[str, ...]] = {
    "halting": ("decoder.halting.",),
    "exit_untied": ("decoder.exit_projections.",),
    "latent_layers": ("encoder.gates.", "decoder.gates."),
    **dict.fromkeys(("recurrence", "no_kv_feedback"), ("decoder.feedback.",)),
    **dict.fromkeys(("thought_tokens", "sample_thought_tokens", "no_cross_token_recurrence"), ()),
    "loops": (),
}
"""The options that fine-tuning may change, and the names of the parameters that are then new."""
OWN_OPTIONS = (
    *("residual", "residual_block", "shared_layers", "gate_speed", "refinement_passes"),
    *ADDITIONS,
)
"""Those that stock fairseq lacks."""
_ONLY_STACK = {LM: "decoder", MASKED_LM: "encoder"}

_FIELDS = {one.name: one.metadata for one in fields(DepthTransformerConfig) if one.name != "_name"}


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


def given_options(config: Any, *, trained: bool) -> tuple[str, Options]:
    """The architecture's name and the options that a depthplug or stock model config sets.

    Args:
        trained: whether the config comes from a checkpoint, and not from flags.
    """
    flat = flatten(config)
    name = flat.get("_name") or flat.get("arch") or "depth_transformer"
    if ARCH_MODEL_NAME_REGISTRY.get(name) == "transformer":
        flat["activation_dropout"] = flat.get("activation_dropout") or flat.get("relu_dropout", 0.0)
        stock = Namespace(**flat)
        ARCH_CONFIG_REGISTRY[name](stock)
        flat = flatten(stock)
    elif name not in PRESETS:
        raise DepthplugError(
            f"architecture '{name}' is not supported: depthplug takes "
            f"{', '.join(PRESETS)} and fairseq's own `transformer` architectures"
        )
    options = {}
    for key, metadata in _FIELDS.items():
        if not metadata.get("refused"):
            if key in flat:
                options[key] = flat[key]
        elif flat.get(key) and not (trained and metadata["training_only"]):
            advice = f": {metadata['advice']}" if metadata["advice"] else ""
            raise DepthplugError(f"{flag(key)} is not supported by depth_transformer{advice}")
    return name, options


def resolve(name: str, given: Options) -> Options:
    """Complete the `given` options from the preset `name` and the defaults, and check them."""
    options = {**DEFAULTS, **PRESETS.get(name, {}), **given}
    for size in "embed_dim", "ffn_embed_dim":
        options.setdefault(f"decoder_{size}", options[f"encoder_{size}"])
    for key in "decoder_input_dim", "decoder_output_dim":
        if int(value := options.pop(key, 0)) not in (0, options["decoder_embed_dim"]):
            raise DepthplugError(
                f"{flag(key)} {value} is not supported: it must equal "
                f"--decoder-embed-dim {options['decoder_embed_dim']}"
            )
    options["activation_fn"] = str(options["activation_fn"])
    if options["share_all_embeddings"]:
        options["share_decoder_input_output_embed"] = True
    if "residual" in options:
        check_choice("residual", options["residual"], RESIDUALS)
        for stack in STACKS:
            options[f"{stack}_normalize_before"] = options["residual"] == "pre"
    if name in _ONLY_STACK:
        for key in "shared_layers", "latent_layers":
            check_choice(key, options[key], [_ONLY_STACK[name], "none"])
    _check(options)
    stacks = {stack: stack_config(options, stack) for stack in STACKS}
    combinations.check_stacks(stacks, {**options, "arch": name})
    return options


def _check(options: Options) -> None:
    check_at_least("residual_block", options["residual_block"], 0)
    recurrence.check(options)
    if not 0 < options["gate_speed"] < math.inf:
        raise DepthplugError(f"--gate-speed {options['gate_speed']}: must be above 0")
    check_choice("activation_fn", options["activation_fn"], ACTIVATIONS)
    check_choice("halting", options["halting"], [*HALTING, "none"])
    for key in "shared_layers", "latent_layers":
        check_choice(key, options[key], [*STACKS, "both", "none"])
    if options["halting"] != "none" and options["decoder_layers"] == 1:
        raise DepthplugError(f"--halting {options['halting']} needs --decoder-layers 2 or more")
    for key in *DROPOUTS, *LAYERDROPS:
        if not 0 <= options[key] <= 1:
            raise DepthplugError(f"{flag(key)} {options[key]}: must be between 0 and 1")
    for stack, positions in STACKS.items():
        width, heads = f"{stack}_embed_dim", f"{stack}_attention_heads"
        for key in f"{stack}_layers", f"{stack}_ffn_embed_dim", width, heads, positions:
            check_at_least(key, options[key], 1)
        if options[width] % options[heads]:
            raise DepthplugError(
                f"{flag(width)} {options[width]} must be a multiple of "
                f"{flag(heads)} {options[heads]}"
            )
    widths = options["encoder_embed_dim"], options["decoder_embed_dim"]
    if options["share_all_embeddings"] and widths[0] != widths[1]:
        raise DepthplugError(
            f"--share-all-embeddings needs --encoder-embed-dim {widths[0]} "
            f"to equal --decoder-embed-dim {widths[1]}"
        )


def designs(options: Options) -> str:
    """The residual design of resolved options, whichever flags chose it."""
    return " and ".join(sorted({stack_config(options, stack).residual for stack in STACKS}))


def stack_config(options: Options, stack: str, pairs: tuple[str, ...] = ()) -> StackConfig:
    """The "encoder" or "decoder" of resolved options, for a model of some language `pairs`."""
    positions = "learned" if options[f"{stack}_learned_pos"] else "sinusoidal"
    by_flag = "pre" if options[f"{stack}_normalize_before"] else "post"
    decoder = stack == "decoder"
    return StackConfig(
        layers=options[f"{stack}_layers"],
        width=options[f"{stack}_embed_dim"],
        ffn_width=options[f"{stack}_ffn_embed_dim"],
        heads=options[f"{stack}_attention_heads"],
        residual=options.get("residual", by_flag),
        residual_block=options["residual_block"] or None,
        decoder_layers=0 if decoder else options["decoder_layers"],
        max_positions=options[STACKS[stack]],
        activation=options["activation_fn"],
        positions="none" if options["no_token_positional_embeddings"] else positions,
        scale_embedding=not options["no_scale_embedding"],
        normalize_embedding=options["layernorm_embedding"],
        shared_layers=options["shared_layers"] in (stack, "both"),
        layerdrop=options[f"{stack}_layerdrop"],
        checkpoint_activations=options["checkpoint_activations"],
        gated=options["latent_layers"] in (stack, "both"),
        gate_speed=options["gate_speed"],
        pairs=pairs,
        halting=options["halting"] if decoder and options["halting"] != "none" else None,
        untied_exits=decoder and options["exit_untied"],
        **{key: options[key] for key in DROPOUTS},
        **(recurrence.stack_fields(options) if decoder else {}),
    )
