"""Plot the exits that a policy takes, by place in the output and by the token's probability."""

import argparse
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_report
from depthplug.cli import shared
from depthplug.text.lines import read_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", type=Path, required=True, help="raw source text")
    shared.add_encoding_argument(parser)
    shared.add_report_arguments(parser, "exits.json and exits.png")
    shared.add_policy_arguments(parser)
    shared.add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    options = shared.decode_options(args)
    shared.check_report_folder(args)
    translator = shared.load_model(args)
    from depthplug.analysis import decoding, exit_plots, exit_profile

    plan = translator.plan(**options)
    translations = translator.stream(read_lines(args.source, args.encoding), **options)
    progress = tqdm(translations, unit=" lines", delay=5, mininterval=5)
    profile = exit_profile.exit_profile(progress, plan.model.decoder.depth)
    if not profile["tokens"]:
        raise DepthplugError(f"--source {args.source} has no text")
    head = decoding.describe_run(translator, args.label or args.source.name, options)
    report = {**head, "policy": plan.policy.settings(), **profile}
    with whole_report(args.out / "exits.json", report) as out:
        exit_plots.plot_exits(report, out / "exits.png")
    shares = (
        f"{n}: {count / profile['tokens']:.1%}" for n, count in enumerate(profile["by_exit"], 1)
    )
    print(f"average exit {profile['average_exit']:.2f}; tokens by exit {', '.join(shares)}")
