"""Write one cell as a stock fairseq checkpoint or a CTranslate2 model, with its vocabulary."""

import argparse
from pathlib import Path

import depthplug
from depthplug.cli import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_checkpoint_arguments(parser)
    parser.add_argument("--encoder-depth", type=int, metavar="N", help=shared.ALL_LAYERS)
    parser.add_argument("--decoder-depth", type=int, metavar="M", help=shared.ALL_LAYERS)
    parser.add_argument(
        "--format", choices=["fairseq", "ctranslate2"], default="fairseq", help="default: fairseq"
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder")


def run(args: argparse.Namespace) -> None:
    translator = depthplug.load(args.checkpoint, **shared.stock_options(args), device="cpu")
    from depthplug.conversion.export import export
    from depthplug.models.checkpoint import Checkpoint

    cell = translator.model.at_depth(args.encoder_depth, args.decoder_depth)
    options = Checkpoint.read(args.checkpoint).options
    export(cell, options, translator.vocabulary, args.format, args.out)
