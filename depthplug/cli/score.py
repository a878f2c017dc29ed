"""Give a masked language model's perplexity on raw text, at a chosen depth."""

import argparse
import json
from pathlib import Path

import depthplug
from depthplug.cli import shared
from depthplug.corpus.lines import STDIN, read_lines
from depthplug.outputs import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="of depth_masked_lm")
    parser.add_argument("--input", type=Path, default=STDIN, help="default: standard input")
    parser.add_argument("--out", type=Path, help="also write the figures to this JSON file")
    parser.add_argument("--encoder-depth", type=int, metavar="N", help=shared.ALL_LAYERS)
    shared.add_encoding_argument(parser)
    shared.add_device_argument(parser)


def run(args: argparse.Namespace) -> None:
    depthplug.register()
    from depthplug.analysis import decoding, probes, teacher_forcing
    from depthplug.loading import load_masked_lm
    from depthplug.models.checkpoint import Checkpoint

    checkpoint = Checkpoint.read(args.checkpoint)
    model, vocabulary = load_masked_lm(checkpoint, args.device)
    model, lines = model.at_depth(args.encoder_depth), read_lines(args.input, args.encoding)
    batches = teacher_forcing.masked_batches(model, vocabulary, checkpoint.task, lines)
    found = probes.perplexity(model, batches, f"--input {args.input}")
    if args.out is not None:
        head = decoding.report_head(model, args.input.name)
        report = {**head, "encoder_depth": model.encoder.depth, **found}
        write_text(args.out, json.dumps(report, indent=2) + "\n")
    print(
        f"perplexity {found['perplexity']:.2f} on {found['tokens']} masked tokens, "
        f"with {model.encoder.depth} layers"
    )
