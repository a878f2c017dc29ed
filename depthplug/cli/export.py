"""Write one cell as a stock fairseq checkpoint or a CTranslate2 model, with its vocabulary."""

import argparse
from pathlib import Path

import depthplug
from depthplug.cli import model_flags, search_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_flags.add_checkpoint(parser)
    parser.add_argument("--encoder-depth", type=int, metavar="N", help=search_flags.ALL_LAYERS)
    parser.add_argument("--decoder-depth", type=int, metavar="M", help=search_flags.ALL_LAYERS)
    parser.add_argument(
        "--format", choices=["fairseq", "ctranslate2"], default="fairseq", help="default: fairseq"
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder")


def run(args: argparse.Namespace) -> None:
    translator = depthplug.load(args.checkpoint, **model_flags.stock_options(args), device="cpu")
    depthplug.register()
    from depthplug.models.export import export

    cell = translator.model.at_depth(args.encoder_depth, args.decoder_depth)
    export(cell, translator.vocabulary, args.format, args.out)
