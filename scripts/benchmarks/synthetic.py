"""Transformer base with random weights, and text and a shortlist for it."""

import argparse

import torch
from torch import Tensor

from depthplug.nn.model import TranslationModel
from depthplug.nn.presets import resolve
from depthplug.search.shortlist import Shortlist
from depthplug.text.pipeline import Pipeline
from depthplug.text.vocabulary import SPECIAL_TYPES, Vocabulary

FREQUENT_TYPES = 2000
TYPES_PER_TOKEN = 10


def add_size_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--types", type=int, default=32_000)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--length", type=int, default=24, help="tokens in each source and output")


def random_model(
    args: argparse.Namespace, **changes: object
) -> tuple[TranslationModel, Vocabulary]:
    """On the CPU, with any `changes` to its options."""
    dictionary = "".join(f"{index} 1\n" for index in range(SPECIAL_TYPES, args.types))
    vocabulary = Vocabulary(
        source_lang="de",
        target_lang="en",
        source_dictionary=dictionary,
        target_dictionary=dictionary,
        pipeline=Pipeline(),
    )
    sizes = {"encoder_embed_dim": args.width, "encoder_ffn_embed_dim": 4 * args.width}
    options = resolve(
        "depth_transformer", {**sizes, "residual": "pre", "share_all_embeddings": True, **changes}
    )
    model = TranslationModel.from_options(options, *vocabulary.indexed())
    return model, vocabulary


def _zipf(first: int, types: int, rows: int, columns: int) -> Tensor:
    """Types from `first` on, each as likely as one over its rank."""
    drawn = torch.multinomial(1 / torch.arange(first, types), rows * columns, replacement=True)
    return first + drawn.view(rows, columns)


def random_sources(model: TranslationModel, count: int, args: argparse.Namespace) -> Tensor:
    tokens = _zipf(SPECIAL_TYPES, args.types, count, args.length)
    tokens[:, -1] = model.encoder.dictionary.eos()
    return tokens


def random_shortlist(types: int) -> Shortlist:
    frequent = min(FREQUENT_TYPES, types // 2)
    return Shortlist(torch.arange(types) < frequent, _zipf(frequent, types, types, TYPES_PER_TOKEN))
