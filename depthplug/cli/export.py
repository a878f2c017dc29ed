"""Write a model to hand on, or one cell of it for fairseq or CTranslate2."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError, flag
from depthplug.base.outputs import whole_folder
from depthplug.cli import model_flags, search_flags
from depthplug.nn.config import PRECISIONS

if TYPE_CHECKING:
    from depthplug.translator.api import Translator

_DEFAULTS = "policy_file", "shortlist", "beam"
_UNUSED = {"depthplug": (), "fairseq": ("precision", *_DEFAULTS), "ctranslate2": _DEFAULTS}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_flags.add_checkpoint(parser)
    parser.add_argument("--encoder-depth", type=int, metavar="N", help=search_flags.ALL_LAYERS)
    parser.add_argument("--decoder-depth", type=int, metavar="M", help=search_flags.ALL_LAYERS)
    parser.add_argument("--format", choices=_UNUSED, default="fairseq", help="default: fairseq")
    parser.add_argument(
        "--precision", choices=PRECISIONS, help="of the weights (default: the policy's, or fp32)"
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    defaults = parser.add_argument_group("the defaults that --format depthplug carries")
    defaults.add_argument("--policy-file", type=Path, help="from `depthplug tune` or `selector`")
    defaults.add_argument("--beam", type=int, metavar="N", help="beam width")
    search_flags.add_shortlist(defaults)


def _write_own(translator: "Translator", args: argparse.Namespace, folder: Path) -> None:
    from depthplug.formats.folder import stored_precision, write_folder
    from depthplug.search.plan import Plan

    depths, given = (args.encoder_depth, args.decoder_depth), {x: vars(args)[x] for x in _DEFAULTS}
    options, model = translator.options(**given), translator.model
    policy, shortlist = options.policy(), str(options.shortlist) if options.shortlist else None
    precision = args.precision or policy.precision or stored_precision(args.checkpoint)
    policy = replace(policy, beam=options.beam, shortlist=shortlist, precision=None)
    if shortlist is not None:
        translator.for_pair().plan(shortlist=shortlist)
    pairs = translator.vocabulary.pairs
    cell = (model.for_pair(pairs[0]) if pairs else model).at_depth(*depths)
    Plan(cell, policy)
    for name, depth in zip(("encoder_depth", "decoder_depth"), depths, strict=True):
        if depth is not None and (getattr(policy, name) or 0) > depth:
            raise DepthplugError(f"{flag(name)} {depth}: the policy needs {getattr(policy, name)}")
    defaults = policy if translator.defaults or any(given.values()) else None
    if model.decoder.config.exit_blocks and not model.suits_blocks(cell.encoder.depth):
        raise DepthplugError(f"--encoder-depth {depths[0]}: its exit blocks need the whole encoder")
    if translator.has_pair and len(translator.vocabulary.offered_pairs) > 1:
        model.traits = replace(model.traits, default_pair=translator.pair)
    write_folder(model, translator.vocabulary, folder, depths, precision, defaults)


def run(args: argparse.Namespace) -> None:
    for name in _UNUSED[args.format]:
        if vars(args)[name] is not None:
            raise DepthplugError(f"{flag(name)} has no effect with --format {args.format}")
    translator = model_flags.load_plain(args, "cpu")
    from depthplug.formats.cells import plain_cell

    with whole_folder(args.out) as folder:
        if args.format == "depthplug":
            _write_own(translator, args, folder)
            return
        view = translator.model.at_depth(args.encoder_depth, args.decoder_depth)
        cell = plain_cell(view, translator.vocabulary)
        if args.format == "fairseq":
            from depthplug.models.export import write_fairseq

            write_fairseq(cell, folder)
        else:
            from depthplug.formats.ctranslate2 import write_ctranslate2

            write_ctranslate2(cell, folder, args.precision or "fp32")
