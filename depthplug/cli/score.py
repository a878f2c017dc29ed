"""Give a model's perplexity on raw text, at a chosen depth."""

import argparse
import json
from pathlib import Path

import depthplug
from depthplug.cli import forcing, shared
from depthplug.corpus.lines import STDIN
from depthplug.errors import DepthplugError
from depthplug.outputs import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    forcing.add_arguments(parser, STDIN)
    parser.add_argument("--out", type=Path, help="also write the figures to this JSON file")
    parser.add_argument("--encoder-depth", type=int, metavar="N", help=shared.ALL_LAYERS)
    parser.add_argument("--decoder-depth", type=int, metavar="M", help=shared.ALL_LAYERS)


def run(args: argparse.Namespace) -> None:
    depthplug.register()
    from depthplug.analysis import decoding, probes
    from depthplug.models.architecture import MASKED_LM

    whole, _, batches = forcing.load(args, args.source)
    assert batches is not None
    depths = {"encoder": args.encoder_depth, "decoder": args.decoder_depth}
    for name in depths.keys() - whole.stacks.keys():
        if depths[name] is not None:
            raise DepthplugError(f"--{name}-depth: {args.checkpoint} has no {name}")
    model = whole.at_depth(*(depths[name] for name in whole.stacks))
    found = probes.perplexity(model, batches, args.source)
    reached = {f"{name}_depth": stack.depth for name, stack in model.stacks.items()}
    if args.out is not None:
        head = decoding.report_head(model, args.source.name)
        report = {**head, **whole.size()._asdict(), **reached, **found}
        write_text(args.out, json.dumps(report, indent=2) + "\n")
    print(
        f"perplexity {found['perplexity']:.2f} on {found['tokens']} "
        f"{'masked ' * (model.kind == MASKED_LM)}tokens, "
        f"with {'+'.join(map(str, reached.values()))} layers"
    )
