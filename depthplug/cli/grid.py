"""Decode a test set at every depth, and report quality, speed and significance."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthplug.base.outputs import Report, write_text
from depthplug.cli import model_flags, report_flags, scored_text, search_flags
from depthplug.cli.parser import Parser, number_list
from depthplug.nn.config import PRECISION_NAMES
from depthplug.search.policy import Policy

if TYPE_CHECKING:
    from depthplug.translator.api import Translator

_REPORT = Report(
    "grid.json",
    r"grid\.(png|txt)|(translations|tokenised)/(\d+\+\d+(t\d+)?|policy-\d+|oracle)\.txt",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scored_text.add_arguments(parser)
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
    translator, sources, references, scoring = scored_text.load(args)
    from depthplug.evaluation import decoding, grid, plots, tables
    from depthplug.evaluation.selection import cell_name

    cells = grid.choose_cells(translator, args.encoder_depths, args.decoder_depths, args.thoughts)
    for policy in policies:
        translator.plan(policy_file=policy)
    args.out.mkdir(parents=True, exist_ok=True)
    everything = [*grid.fixed_policies(cells), *policies]
    decodings = decoding.decode_in_turns(translator, everything, sources, options)
    decoding.warn_of_limits(translator, decodings)
    ways = [decoding.Way.under(translator, options, one) for one in everything]
    decodings = decoding.with_latencies(decodings, ways, sources, args.latency_lines)
    described = [
        ({"file": str(path), **policy.settings(), **_setup(translator, options, policy)}, one)
        for path, policy, one in zip(
            args.policy_files, policies, decodings[len(cells) :], strict=True
        )
    ]
    by_cell = dict(zip(cells, decodings, strict=False))
    time_choices = partial(grid.cost_of_choices, translator, sources, options)
    scores, oracle = grid.score_grid(by_cell, references, scoring, described, time_choices)
    head = decoding.describe_run(translator, args.label or args.source.name, options)
    report = {**head, **scores}

    names = [*map(cell_name, cells), *(f"policy-{place + 1}" for place in range(len(policies)))]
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
