"""Plot the exits that a policy takes, by place in the output and by the token's probability."""

import argparse
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import Report
from depthplug.base.progress import progress
from depthplug.cli import model_flags, report_flags, search_flags, text_flags

_REPORT = Report("exits.json", r"exits\.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", type=Path, required=True, help="raw source text")
    text_flags.add_reading(parser)
    report_flags.add_arguments(parser, _REPORT, "exits.json and exits.png")
    search_flags.add_policy(parser)
    model_flags.add_model(parser)
    search_flags.add_search(parser)


def run(args: argparse.Namespace) -> None:
    options = search_flags.decode_options(args)
    report_flags.check_folder(args)
    translator = model_flags.load_model(args, options.get("policy_file"))
    from depthplug.evaluation import decoding, exit_profile
    from depthplug.reports import exit_plots

    plan = translator.plan(**options)
    lines = text_flags.model_reader(args, translator.vocabulary, args.source).sources(args.source)
    translations = translator.stream(lines, bare=True, **options)
    shown = progress(translations, "translating", "lines")
    profile = exit_profile.exit_profile(shown, plan.model.decoder.depth)
    if not profile["tokens"]:
        raise DepthplugError(f"--source {args.source} has no text")
    head = decoding.describe_run(translator, args.label or args.source.name, options)
    report = {**head, "policy": plan.policy.settings(), **profile}
    with _REPORT.written(args.out, report) as out:
        exit_plots.plot_exits(report, out / "exits.png")
    shares = (
        f"{n}: {count / profile['tokens']:.1%}" for n, count in enumerate(profile["by_exit"], 1)
    )
    print(f"average exit {profile['average_exit']:.2f}; tokens by exit {', '.join(shares)}")
