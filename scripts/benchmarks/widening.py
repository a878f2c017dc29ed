"""A wider model that computes what a trained one does, for timing at a larger size."""

from dataclasses import replace

from torch import Tensor

from depthplug.nn.embeddings import SinusoidalPositions
from depthplug.nn.model import TranslationModel
from depthplug.nn.model_config import STACKS

_SIZES = "embed_dim", "ffn_embed_dim", "attention_heads"


def widened(model: TranslationModel, factor: int) -> TranslationModel:
    """Each feature and each head is there `factor` times. It takes a plain pre-norm model."""
    options = model.options.flags
    changes = {f"{x}_{size}": factor * options[f"{x}_{size}"] for x in STACKS for size in _SIZES}
    changes.update({f"{one}_learned_pos": True for one in STACKS})
    dictionaries = model.encoder.dictionary, model.decoder.dictionary
    wide = TranslationModel.from_options(replace(model.options, **changes), *dictionaries)

    def repeated(name: str, weight: Tensor) -> Tensor:
        if name.endswith(".version"):
            return weight
        if (
            "embed_tokens" in name or "output_projection" in name
        ):  # The table is scaled by the root.
            return weight.repeat(1, factor) / factor**0.5
        if name.startswith("decoder.layer_norm."):  # That root's other half, for the logits
            return weight.repeat(factor) / factor**0.5
        return (
            weight.repeat(factor) if weight.dim() == 1 else weight.repeat(factor, factor) / factor
        )

    weights = {name: repeated(name, one) for name, one in model.state_dict().items()}
    for name, stack in model.stacks.items():
        assert isinstance(stack.embed_positions, SinusoidalPositions)
        weights[f"{name}.embed_positions.weight"] = stack.embed_positions.table.repeat(1, factor)
    wide.load_state_dict(weights)
    return wide.eval()
