"""Decode a test set at every depth, and report quality, speed and significance."""

import argparse
from functools import partial
from pathlib import Path

from depthplug.base.outputs import whole_report, write_text
from depthplug.cli import shared
from depthplug.search.policy import Policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_scored_text_arguments(parser)
    shared.add_report_arguments(parser, "grid.json, grid.png and the outputs")
    for stack in "encoder", "decoder":
        parser.add_argument(
            f"--{stack}-depth",
            dest=f"{stack}_depths",
            type=shared.number_list,
            metavar="N,...",
            help=f"only these {stack} depths, beside full depth (default: all)",
        )
    parser.add_argument(
        "--decode-thoughts",
        dest="thoughts",
        type=shared.number_list,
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
    shared.add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    options = shared.decode_options(args)
    policies = [Policy.read(path) for path in args.policy_files]
    sources, references = shared.read_scored_text(args)
    shared.check_report_folder(args)
    translator = shared.load_model(args)
    from depthplug.analysis import decoding, grid, plots, tables
    from depthplug.analysis.selection import cell_name

    scoring = shared.scoring(args, translator)
    cells = grid.choose_cells(translator, args.encoder_depths, args.decoder_depths, args.thoughts)
    for policy in policies:
        translator.plan(policy_file=policy)
    args.out.mkdir(parents=True, exist_ok=True)
    everything = [*grid.fixed_policies(cells), *policies]
    decodings = decoding.decode_in_turns(translator, everything, sources, options)
    decoding.warn_of_limits(translator, decodings)
    described = [
        ({"file": str(path), **policy.settings()}, one)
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
    with whole_report(args.out / "grid.json", report) as out:
        for name, lines in {**outputs, "oracle": oracle}.items():
            write_text(out / "translations" / f"{name}.txt", "\n".join(lines) + "\n")
        if translator.vocabulary.pipeline.tokenizer is not None:
            for name, one in zip(names, decodings, strict=True):
                text = "".join(f"{translator.tokenised(line)}\n" for line in one.translations)
                write_text(out / "tokenised" / f"{name}.txt", text)
        plots.plot_grid(report, out / "grid.png")
        write_text(out / "grid.txt", table + "\n")
    print(table)
