"""One cell of a model as a plain Transformer of one language pair, which other programs take."""

from dataclasses import replace
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.nn import combinations
from depthplug.nn.model import TranslationModel
from depthplug.nn.model_config import ADDITIONS, BLOCK_OPTIONS, ModelConfig
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.tags import Frame, PublishedTags
from depthplug.text.vocabulary import Vocabulary

Weights = dict[str, Tensor]

_NOT_STOCK = {
    "relative_buckets": "T5's relative positions",
    "start_from_bos": "a start symbol of its own",
    "classifier_bias": "a bias in its classifier",
}


class Cell(NamedTuple):
    options: ModelConfig
    weights: Weights
    vocabulary: Vocabulary


def plain_cell(cell: TranslationModel, vocabulary: Vocabulary) -> Cell:
    """Of a model on the CPU that is not packed, as `at_depth` gave it."""
    if isinstance(vocabulary.tags, PublishedTags):  # Its user has passed none of its flags.
        for what in (x for name, x in _NOT_STOCK.items() if cell.options.flags[name]):
            raise DepthplugError(
                f"this model has {what}, which that export cannot hold: use --format depthplug"
            )
    cell.check_combines({combinations.EXPORT: True})
    if vocabulary.frame != Frame():
        raise DepthplugError(
            "this model would lose its language tokens in that format: use --format depthplug"
        )
    if vocabulary.source_lang == UNKNOWN_LANGUAGE:
        raise DepthplugError("the checkpoint does not record its languages: pass -s and -t")
    if cell.pair is not None:
        source, target = vocabulary.dictionaries()
        languages = vocabulary.for_pair(cell.pair)
        vocabulary = replace(
            languages, source_dictionary=source, target_dictionary=target, pairs=()
        )
    decoder = cell.decoder
    widths = {name: max(x.fc1.out_features for x in one.route) for name, one in cell.stacks.items()}
    plain = ModelConfig().flags
    options = replace(
        cell.options,
        encoder_layers=cell.encoder.depth,
        decoder_layers=decoder.depth,
        encoder_ffn_embed_dim=widths["encoder"],
        decoder_ffn_embed_dim=widths["decoder"],
        **{key: plain[key] for key in ("halting", *BLOCK_OPTIONS, "exit_block_copies")},
    )
    if (
        cell.pair is not None
        or decoder.classifier(decoder.depth) is not decoder.embed_tokens.weight
    ):
        options = replace(
            options, share_all_embeddings=False, share_decoder_input_output_embed=False
        )
    return Cell(options, _stock_weights(cell, widths), vocabulary)


def _stock_weights(cell: TranslationModel, widths: dict[str, int]) -> Weights:
    """With the layers that run, numbered from 0. Idle neurons fill each up to its stack's width."""
    own = tuple(name for names in ADDITIONS.values() for name in names)
    weights = {
        name: tensor
        for name, tensor in cell.state_dict().items()
        if not name.startswith((*own, "encoder.layers.", "decoder.layers."))
    }
    for name, stack in cell.stacks.items():
        for place, layer in enumerate(stack.route):
            weights.update(layer.state_dict(prefix=(start := f"{name}.layers.{place}.")))
            if idle := widths[name] - layer.fc1.out_features:
                sides = {"fc1.weight": (0, 0, 0, idle), "fc1.bias": (0, idle)}
                for key, side in {**sides, "fc2.weight": (0, idle)}.items():
                    weights[start + key] = F.pad(weights[start + key], side)
    decoder = cell.decoder
    weights["decoder.output_projection.weight"] = decoder.classifier(decoder.depth).detach()
    if cell.pair is not None:  # Stock decoding starts from the end of sentence.
        table = weights["decoder.embed_tokens.weight"] = (
            decoder.embed_tokens.weight.detach().clone()
        )
        table[decoder.dictionary.eos()] = table[decoder.start_symbol]
    return weights
