"""Decode a test set at every depth, and report quality, speed and significance."""

import argparse
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthplug.base.errors import DepthplugError, check_at_least
from depthplug.base.outputs import Report, write_text
from depthplug.cli import model_flags, report_flags, scored_text, search_flags
from depthplug.cli.parser import Parser, number_list
from depthplug.nn.config import PRECISION_NAMES
from depthplug.search.policy import Policy

if TYPE_CHECKING:
    from depthplug.translator.api import Translator

_REPORT = Report(
    "grid.json",
    r"grid\.(png|txt)|(translations|tokenised)/(\d+\+\d+(t\d+)?(b\d+)?|policy-\d+|oracle)\.txt",
)


def _cell_list(text: str) -> list[tuple[int, ...]]:
    found = [re.fullmatch(r" *([0-9]+)\+([0-9]+) *", one) for one in text.split(",")]
    if not all(found):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as 6+2,3+1")
    return [tuple(map(int, one.groups())) for one in found if one]


def _beam_list(text: str) -> list[int]:
    return [] if text == "none" else number_list(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scored_text.add_arguments(parser)
    scored_text.add_metric(parser)
    report_flags.add_arguments(parser, _REPORT, "grid.json, grid.png and the outputs")
    for stack in "encoder", "decoder":
        parser.add_argument(
            f"--{stack}-depth",
            dest=f"{stack}_depths",
            type=number_list,
            metavar="N,...",
            help=f"only these {stack} depths, beside full depth (default: all)",
        )
    parser.add_argument(
        "--cells",
        type=_cell_list,
        metavar="N+M,...",
        help="only these pairs of an encoder and a decoder depth, beside full depth",
    )
    parser.add_argument(
        "--other-beams",
        type=_beam_list,
        metavar="N,...",
        help="further beams, or none, for the whole encoder and any encoder depth that is named "
        "(default: 1 and 2, where they are narrower than --beam)",
    )
    parser.add_argument(
        "--decode-thoughts",
        dest="thoughts",
        type=number_list,
        metavar="K,...",
        help="only so many thoughts, beside the most (default: all that the model allows)",
    )
    parser.add_argument(
        "--policy-file",
        dest="policy_files",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="also decode with this policy; may be given several times",
    )
    report_flags.add_latency(parser)
    model_flags.add_model(parser)
    search_flags.add_search(parser)


def _setup(translator: "Translator", options: dict[str, Any], policy: Policy) -> dict[str, Any]:
    """What a policy is decoded with, since flags overrule its file."""
    dtype = translator.plan(**options, policy_file=policy).model.precision
    return {
        "beam": translator.options(**options, policy_file=policy).beam,
        "precision": PRECISION_NAMES[dtype],
    }


def run_on(model: Path, values: dict[str, Any]) -> None:
    """For another command. The `values` are by the names of the flags."""
    add_arguments(parser := Parser())
    run(parser.parse_values(values, "--", str(model)))


def run(args: argparse.Namespace) -> None:
    options = search_flags.decode_options(args)
    policies = [Policy.read(path) for path in args.policy_files]
    report_flags.check_folder(args)
    if args.cells and (args.encoder_depths or args.decoder_depths):
        raise DepthplugError("--cells cannot be combined with --encoder-depth or --decoder-depth")
    for beam in args.other_beams or ():
        check_at_least("other_beams", beam, 1)
    translator, sources, references, scoring = scored_text.load(args)
    from depthplug.evaluation import decoding, grid
    from depthplug.evaluation.selection import fixed_rows, row_name
    from depthplug.reports import plots, tables

    lists = args.encoder_depths, args.decoder_depths, args.thoughts, args.cells
    cells, beam = grid.choose_cells(translator, *lists), translator.options(**options).beam
    are_named = bool(args.cells or args.encoder_depths)
    others = grid.with_beams(cells, beam, args.other_beams, every_encoder=are_named)
    # Each way brings its own beam, as the flag would overrule it.
    fixed = [*((cell, beam) for cell in cells), *others]
    everything = [grid.fixed_policy(*one) for one in fixed]
    everything += [replace(one, beam=args.beam or one.beam) for one in policies]
    search = {**options, "beam": None}
    for policy in everything:
        translator.options(**search, policy_file=policy)
        translator.plan(policy_file=policy)
    args.out.mkdir(parents=True, exist_ok=True)
    decodings = decoding.decode_in_turns(translator, everything, sources, search)
    decoding.warn_of_limits(translator, decodings)
    ways = [decoding.Way.under(translator, search, one) for one in everything]
    decodings = decoding.with_latencies(decodings, ways, sources, args.latency_lines)
    remaining = iter(decodings)
    by_cell = {cell: next(remaining) for cell in cells}
    by_beam = [(one, next(remaining)) for one in others]
    described = [
        ({"file": str(path), **policy.settings(), **_setup(translator, options, policy)}, one)
        for path, policy, one in zip(args.policy_files, policies, remaining, strict=True)
    ]
    time_choices = partial(grid.cost_of_choices, translator, sources, options)
    scores, oracle = grid.score_grid(by_cell, references, scoring, described, time_choices, by_beam)
    head = decoding.describe_run(translator, args.label or args.source.name, options)
    report = {**head, **scores}

    names = [*map(row_name, fixed_rows(report)), *(f"policy-{x + 1}" for x in range(len(policies)))]
    outputs = {name: one.lines for name, one in zip(names, decodings, strict=True)}
    table = tables.grid_table(report)
    with _REPORT.written(args.out, report) as out:
        for name, lines in {**outputs, "oracle": oracle}.items():
            write_text(out / "translations" / f"{name}.txt", "\n".join(lines) + "\n")
        if translator.vocabulary.pipeline.tokenizer is not None:
            for name, one in zip(names, decodings, strict=True):
                lines = [translator.codec.words(line.symbols) for line in one.translations]
                write_text(out / "tokenised" / f"{name}.txt", "\n".join(lines) + "\n")
        plots.plot_grid(report, out / "grid.png")
        write_text(out / "grid.txt", table + "\n")
    print(table)
