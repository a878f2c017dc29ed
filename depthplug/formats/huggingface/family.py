"""What a family of models must say of itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.formats.huggingface.files import Files
from depthplug.nn.model_config import Options
from depthplug.text.pipeline import Pipeline
from depthplug.text.tags import PublishedTags

Config = dict[str, Any]
Weights = dict[str, Tensor]

_ACTIVATIONS = {
    **{name: name for name in ("relu", "gelu", "swish", "tanh", "linear")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_accurate"),
    **{"silu": "swish", "relu2": "relu_squared"},
}


class Text(NamedTuple):
    """Each side's symbols with the model's own indices, and the steps that lead to them.

    Attributes:
        settings: those of generation that the model has for translation alone.
    """

    source: dict[str, int]
    target: dict[str, int]
    pipeline: Pipeline
    tags: PublishedTags
    settings: Config | None = None


class Family(NamedTuple):
    """Each function gets the contents of config.json first.

    Attributes:
        weights: gives them our names. Those that are tied may come once, as `shared.weight`.
    """

    options: Callable[[Config], Options]
    weights: Callable[[Config, Weights], Weights]
    text: Callable[[Config, Files], Text]


def activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise DepthplugError(f"its activation '{name}' is none of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]
