"""Give a model's perplexity and bits per byte on raw text, at a chosen depth."""

import argparse
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_json
from depthplug.cli import forcing, search_flags
from depthplug.text.lines import STDIN


def add_arguments(parser: argparse.ArgumentParser) -> None:
    forcing.add_arguments(parser, STDIN)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--out", type=Path, help="also write the figures to this JSON file")
    either.add_argument(
        "--per-line", action="store_true", help="print each pair's nats a token, and its tokens"
    )
    parser.add_argument("--encoder-depth", type=int, metavar="N", help=search_flags.ALL_LAYERS)
    parser.add_argument("--decoder-depth", type=int, metavar="M", help=search_flags.ALL_LAYERS)
    search_flags.add_thoughts(parser)


def _print_lines(args: argparse.Namespace) -> None:
    from depthplug.corpus.readers.reader import file_kind
    from depthplug.evaluation.perplexity import by_line

    if args.reference is None and (args.source == STDIN or file_kind(args.source) == "lines"):
        raise DepthplugError("--per-line scores a translation model: pass --source and --reference")
    if args.tokens_per_sample is not None:
        raise DepthplugError("--tokens-per-sample has no effect with --per-line")
    translator, pairs = forcing.load_pairs(args, args.source)
    model = translator.model.at_depth(args.encoder_depth, args.decoder_depth)
    for nats, tokens in by_line(model.with_thoughts(args.decode_thoughts), translator, pairs):
        print(f"{nats:.4f}\t{tokens}")


def run(args: argparse.Namespace) -> None:
    if args.per_line:
        _print_lines(args)
        return
    from depthplug.evaluation import decoding
    from depthplug.evaluation.perplexity import perplexity
    from depthplug.nn.presets import MASKED_LM

    whole, _, batches = forcing.load(args, args.source)
    assert batches is not None
    depths = {"encoder": args.encoder_depth, "decoder": args.decoder_depth}
    for name in depths.keys() - whole.stacks.keys():
        if depths[name] is not None:
            raise DepthplugError(f"--{name}-depth: {args.checkpoint} has no {name}")
    model = whole.at_depth(*(depths[name] for name in whole.stacks))
    work = {}
    if model.kind != MASKED_LM:
        model = model.with_thoughts(args.decode_thoughts)
        work = {key: getattr(model.decoder, key) for key in ("thoughts", "blocks_per_token")}
    elif args.decode_thoughts is not None:
        raise DepthplugError(f"--decode-thoughts: {args.checkpoint} has no decoder")
    found = perplexity(model, batches, args.source)
    reached = {f"{name}_depth": stack.depth for name, stack in model.stacks.items()}
    if args.out is not None:
        head = decoding.report_head(model, args.source.name)
        report = {**head, **whole.size()._asdict(), **reached, **work, **found}
        write_json(args.out, report)
    bits = f" ({found['bits_per_byte']:.4f} bits per byte)" if "bytes" in found else ""
    layers = "+".join(map(str, reached.values()))
    used = f"{layers} layer" + "s" * (layers != "1")
    if thoughts := work.get("thoughts"):
        used += f" and {thoughts} thought token" + "s" * (thoughts > 1)
    tokens = f"{found['tokens']} {'masked ' * (model.kind == MASKED_LM)}tokens"
    print(f"perplexity {found['perplexity']:.2f} on {tokens}{bits}, with {used}")
