"""A cell as a CTranslate2 model."""

from pathlib import Path
from typing import Any

import torch

from depthplug.base.errors import DepthplugError
from depthplug.formats.cells import Cell, Weights
from depthplug.nn.config import PRECISIONS, StackConfig
from depthplug.nn.embeddings import sinusoids

_ACTIVATIONS = {
    "relu": "RELU",
    "gelu": "GELU",
    "gelu_accurate": "GELUTanh",
    "gelu_fast": "GELUTanh",
    "swish": "SWISH",
}


def write_ctranslate2(cell: Cell, folder: Path, precision: str = "fp32") -> None:
    try:
        from ctranslate2 import specs
    except ImportError as error:
        raise DepthplugError("--format ctranslate2 needs `pip install ctranslate2`") from error
    encoder, decoder = cell.options.stack("encoder"), cell.options.stack("decoder")
    for fault, what in (
        (encoder.heads != decoder.heads, "stacks that differ in their attention heads"),
        (encoder.residual != decoder.residual, "stacks that differ in --*-normalize-before"),
        (encoder.positions == "none", "--no-token-positional-embeddings"),
        (encoder.activation not in _ACTIVATIONS, f"--activation-fn {encoder.activation}"),
    ):
        if fault:
            raise DepthplugError(f"--format ctranslate2 does not take {what}")
    spec = specs.TransformerSpec.from_config(
        (encoder.layers, decoder.layers),
        encoder.heads,
        pre_norm=encoder.residual == "pre",
        activation=getattr(specs.Activation, _ACTIVATIONS[encoder.activation]),
        layernorm_embedding=encoder.normalize_embedding,
    )
    source, target = cell.vocabulary.indexed()
    weights = {name: one.clone() for name, one in cell.weights.items()}  # It quantises in place.
    _fill_stack(spec.encoder, encoder, _within(weights, "encoder"), source.pad())
    _fill_stack(spec.decoder, decoder, _within(weights, "decoder"), target.pad())
    spec.register_source_vocabulary(source.symbols)
    spec.register_target_vocabulary(target.symbols)
    spec.config.decoder_start_token, spec.config.add_source_eos = spec.config.eos_token, True
    spec.validate()
    spec.optimize(None if precision == "fp32" else PRECISIONS[precision])
    spec.save(str(folder))
    cell.vocabulary.write(folder)


def _within(weights: Weights, part: str) -> Weights:
    start = f"{part}."
    return {key.removeprefix(start): one for key, one in weights.items() if key.startswith(start)}


def _fill_stack(spec: Any, config: StackConfig, weights: Weights, pad: int) -> None:
    table = spec.embeddings[0] if isinstance(spec.embeddings, list) else spec.embeddings
    table.weight, spec.scale_embeddings = weights["embed_tokens.weight"], config.scale_embedding
    fixed = sinusoids(pad + 1 + config.max_positions, config.width, pad)
    spec.position_encodings.encodings = weights.get("embed_positions.weight", fixed)[pad + 1 :]
    for name in "layer_norm", "layernorm_embedding":
        if f"{name}.weight" in weights:
            _fill_norm(getattr(spec, name), weights, name)
    if "output_projection.weight" in weights:
        spec.projection.weight = weights["output_projection.weight"]
    for index, layer in enumerate(spec.layer):
        own = _within(weights, f"layers.{index}")
        _fill_attention(layer.self_attention, own, "self_attn", ["q", "k", "v"], ["out"])
        if "encoder_attn.q_proj.weight" in own:
            _fill_attention(layer.attention, own, "encoder_attn", ["q"], ["k", "v"], ["out"])
        _fill_linear(layer.ffn.linear_0, own, ["fc1"])
        _fill_linear(layer.ffn.linear_1, own, ["fc2"])
        _fill_norm(layer.ffn.layer_norm, own, "final_layer_norm")


def _fill_attention(spec: Any, weights: Weights, name: str, *groups: list[str]) -> None:
    _fill_norm(spec.layer_norm, weights, f"{name}_layer_norm")
    for linear, group in zip(spec.linear, groups, strict=True):
        _fill_linear(linear, weights, [f"{name}.{one}_proj" for one in group])


def _fill_linear(spec: Any, weights: Weights, names: list[str]) -> None:
    spec.weight, spec.bias = (
        torch.cat([weights[f"{one}.{kind}"] for one in names]) for kind in ("weight", "bias")
    )


def _fill_norm(spec: Any, weights: Weights, name: str) -> None:
    spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]
