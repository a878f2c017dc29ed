"""Decode a test set at every depth, and report quality, speed and significance."""

import argparse
import json
from pathlib import Path

from depthplug.cli import shared
from depthplug.corpus.lines import read_columns
from depthplug.errors import DepthplugError
from depthplug.outputs import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", type=Path, required=True, help="raw source text")
    parser.add_argument("--reference", type=Path, required=True, help="its raw translation")
    parser.add_argument(
        "--out", type=Path, required=True, help="the folder for grid.json, grid.png and the outputs"
    )
    for stack in "encoder", "decoder":
        parser.add_argument(
            f"--{stack}-depth",
            dest=f"{stack}_depths",
            type=shared.number_list,
            metavar="N,...",
            help=f"only these {stack} depths, beside full depth (default: all)",
        )
    parser.add_argument("--label", help="the title of the results (default: the source's name)")
    shared.add_bleu_argument(parser)
    shared.add_encoding_argument(parser)
    shared.add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    options = shared.decode_options(args)
    sources, references = read_columns([args.source, args.reference], args.encoding)
    if args.out.exists() and not args.out.is_dir():
        raise DepthplugError(f"--out {args.out} is a file, but a folder is needed")
    translator = shared.load_model(args)
    from depthplug.analysis import grid, plots, tables
    from depthplug.analysis.selection import cell_name
    from depthplug.analysis.significance import Scoring

    scoring = Scoring(
        target_lang=translator.vocabulary.target_lang,
        tokenize=args.bleu_tokenizer,
        lowercase=translator.vocabulary.pipeline.lowercase,
    )
    cells = grid.choose_cells(translator, args.encoder_depths, args.decoder_depths)
    args.out.mkdir(parents=True, exist_ok=True)
    decodings = grid.decode_cells(translator, cells, sources, options)
    scores, oracle = grid.score_grid(decodings, references, scoring)
    report = {**grid.describe_run(translator, args.label or args.source.name, options), **scores}

    outputs = {cell_name(cell): decoding.lines for cell, decoding in decodings.items()}
    for name, lines in {**outputs, "oracle": oracle}.items():
        write_text(args.out / "translations" / f"{name}.txt", "\n".join(lines) + "\n")
    plots.plot_grid(report, args.out / "grid.png")
    table = tables.grid_table(report)
    write_text(args.out / "grid.txt", table + "\n")
    write_text(args.out / "grid.json", json.dumps(report, indent=2) + "\n")
    print(table)
