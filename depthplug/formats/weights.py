"""State dicts: reading the names of older fairseq versions, and saying why one does not fit."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.formats.new_blocks import new_blocks
from depthplug.nn.model import Model

_NUMBERED_NORMS = {
    "encoder": ("self_attn_layer_norm", "final_layer_norm"),
    "decoder": ("self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"),
}
_UNUSED = re.compile(
    r"embed_positions\.(_float_tensor|weights)$"
    # fairseq 0.12.2 saves a second set of these for BetterTransformer, which training leaves stale.
    r"|^encoder\.layers\.\d+\.(in_proj|out_proj|fc1|fc2)_(weight|bias)$"
)


def fitting_weights(
    model: Model,
    weights: Mapping[str, Any],
    new: tuple[str, ...] = (),
    absent: tuple[str, ...] = (),
) -> dict[str, Any]:
    """A checkpoint's weights under the model's names, or an error that says what differs.

    Args:
        new, absent: how those names start that keep the model's own values, or that get none.
    """
    expected = {k: v for k, v in model.state_dict().items() if not k.startswith(absent)}
    markers = {name: one for name, one in expected.items() if name.endswith(".version")}
    renamed = {**_current_names(weights), **markers}
    names: dict[Tensor, str] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if (first := names.setdefault(parameter, name)) in renamed:  # Tied weights may come once.
            renamed.setdefault(name, renamed[first])
    renamed = _with_new_parameters(model, renamed, expected, new)
    _check_fit(renamed, expected)
    return renamed


def _current_names(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A stock state dict of any age under today's names, without what is made anew on loading."""
    renamed = {}
    for name, tensor in weights.items():
        if _UNUSED.search(name):
            continue
        if match := re.fullmatch(r"(.*)\.in_proj_(weight|bias)", name):
            for part, third in zip("qkv", tensor.chunk(3), strict=True):
                renamed[f"{match[1]}.{part}_proj.{match[2]}"] = third
        elif match := re.fullmatch(r"((encoder|decoder)\..*)\.layer_norms\.(\d)\.(\w+)", name):
            renamed[f"{match[1]}.{_NUMBERED_NORMS[match[2]][int(match[3])]}.{match[4]}"] = tensor
        elif name == "decoder.embed_out":
            renamed["decoder.output_projection.weight"] = tensor
        else:
            renamed[name] = tensor
    return renamed


def _with_new_parameters(
    model: Model, weights: Mapping[str, Tensor], initial: Mapping[str, Tensor], new: tuple[str, ...]
) -> dict[str, Tensor]:
    """`weights`, in which the parameters whose names start with one of `new` are `initial`.

    An exit's own classifier starts as a copy of the shared one, with which it was trained.
    An exit block starts as a copy of some of the layers that it stands in for.
    """
    result = {name: tensor for name, tensor in weights.items() if not name.startswith(new)}
    blocks = new_blocks(model.options, weights) if "decoder.blocks." in new else {}
    for name, tensor in initial.items():
        if name.startswith(new):
            origin = "decoder.output_projection.weight" if ".exit_projections." in name else ""
            result[name] = blocks.get(name, weights.get(origin, tensor))
    return result


def _check_fit(weights: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    """Refuse `weights` unless they have the names and shapes of `expected`."""
    for stack, side in ("encoder", "source"), ("decoder", "target"):
        name = f"{stack}.embed_tokens.weight"
        if name in weights and name in expected and len(weights[name]) != len(expected[name]):
            raise DepthplugError(
                f"the {side} dictionary has {len(expected[name])} types, but the checkpoint was "
                f"trained with {len(weights[name])}: use the model's own dict.*.txt"
            )
    for name in sorted(weights.keys() | expected.keys()):
        found, wanted = (
            f"shape {tuple(side[name].shape)}" if name in side else "nothing"
            for side in (weights, expected)
        )
        if found != wanted:
            raise DepthplugError(
                f"the checkpoint does not fit the model: for {name} it has {found}, "
                f"and the model has {wanted}"
            )
