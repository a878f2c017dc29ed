"""Widths that hold a model's size fixed, and the true size of a run's model."""

import math
from typing import TYPE_CHECKING

import depthplug
from depthplug.text.dictionary import Dictionary
from depthplug.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from depthplug.nn.model import Size


def solve_width(size: float, plain_layers: int, crossing_layers: int, heads: int) -> int:
    """The multiple of `heads` that is nearest to the d of size = (12 N + 16 M) d².

    N layers have no cross-attention and M have it. The FFN is 4 d wide.
    """
    width = math.sqrt(size / (12 * plain_layers + 16 * crossing_layers))
    return max(round(width / heads), 1) * heads


def gated_width(width: int) -> int:
    """Of a gated FFN whose three matrices are as large as two of 4 d, as Llama rounds it."""
    return 16 * math.ceil(8 * width / 3 / 16)


def solve_gated_width(size: float, plain_layers: int, crossing_layers: int, width: int) -> int:
    """Of a gated FFN that makes up for what the rounding of the `width` has done to the `size`."""
    left = size - (4 * plain_layers + 8 * crossing_layers) * width**2
    return 16 * max(round(left / (3 * width * (plain_layers + crossing_layers)) / 16), 1)


def true_size(flags: list[str], task: str, vocabulary: Vocabulary | None) -> "Size":
    """Of the model that fairseq-train's `flags` describe. It takes no memory."""
    depthplug.register()
    import torch
    from fairseq import options
    from fairseq.tasks import TASK_REGISTRY

    from depthplug.models import architecture

    args = options.parse_args_and_arch(options.get_training_parser(), [".", "--task", task, *flags])
    resolved = architecture.resolve(*architecture.given_options(args, trained=False))
    dictionaries = (Dictionary(),) * 2 if vocabulary is None else vocabulary.indexed()
    with torch.device("meta"):
        return TASK_REGISTRY[task].model_class.from_options(resolved, *dictionaries).size()
