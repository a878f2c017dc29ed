"""Find the exit policy or fixed depth that best meets a goal, on validation data."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug import combinations
from depthplug.analysis.goals import GOALS, Goal
from depthplug.base.errors import DepthplugError, check_choice, flag
from depthplug.base.outputs import whole_report, write_text
from depthplug.cli import shared
from depthplug.search.policy import POLICIES, Policy

if TYPE_CHECKING:
    from depthplug.translator.api import Translator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_scored_text_arguments(parser)
    shared.add_report_arguments(parser, "policy.json, tune.json and tune.png")
    goal = parser.add_argument_group("goal (one of)").add_mutually_exclusive_group(required=True)
    for name, description in GOALS.items():
        goal.add_argument(flag(name), type=float, metavar="X", help=description)
    parser.add_argument(
        "--exit-policy",
        dest="policy_names",
        metavar="NAME,...",
        help="choose only among these (default: all that the checkpoint can serve)",
    )
    parser.add_argument(
        "--encoder-depth",
        dest="only_encoder_depth",
        type=int,
        metavar="N",
        help="of all candidates (default: all layers, and fewer too for fixed depths)",
    )
    parser.add_argument("--selector", type=Path, metavar="FILE", help="from `depthplug selector`")
    shared.add_model_arguments(parser)


def _policy_names(text: str | None, translator: "Translator", selector: Policy | None) -> list[str]:
    served = {"learned": translator.model.decoder.halting, "selector": selector}
    if text is None:
        return [name for name in POLICIES if served.get(name, True) is not None]
    names = text.replace(" ", "").split(",")
    for name in names:
        check_choice("exit_policy", name, POLICIES)
        if name == "learned":
            translator.plan(exit_policy=name)
        if name == "selector" and selector is None:
            raise DepthplugError("--exit-policy selector needs --selector")
    return names


def run(args: argparse.Namespace) -> None:
    options = shared.decode_options(args)
    (goal,) = (Goal(name, bound) for name in GOALS if (bound := vars(args)[name]) is not None)
    selector = None if args.selector is None else Policy.read(args.selector)
    if selector is not None and selector.exit_policy != "selector":
        raise DepthplugError(
            f"--selector {args.selector} holds {selector.exit_policy}, no selector"
        )
    sources, references = shared.read_scored_text(args)
    shared.check_report_folder(args)
    translator = shared.load_model(args)
    from depthplug.analysis import decoding, exit_plots, tables, tuning
    from depthplug.generators.plan import model_sizes

    translator.model.check_combines({combinations.TUNE: True})
    names = _policy_names(args.policy_names, translator, selector)
    translator.plan(encoder_depth=args.only_encoder_depth, policy_file=selector)
    scoring = shared.scoring(args, translator)
    depth = args.only_encoder_depth
    candidates = tuning.screen(translator, sources, references, names, depth, selector)
    args.out.mkdir(parents=True, exist_ok=True)
    trials, signature = tuning.run_trials(
        translator, candidates, goal, sources, references, scoring, options
    )
    best = tuning.best_trial(trials, goal, names)
    head = {
        **decoding.describe_run(translator, args.label or args.source.name, options),
        "goal": str(goal),
        "sentences": len(sources),
        "signatures": {"bleu": signature},
    }
    rows = [
        {
            **one.policy.settings(),
            **one.figures,
            "meets_goal": goal.is_met(one.figures),
            "chosen": one is best,
        }
        for one in trials
    ]
    report = {**head, "trials": rows}
    table = tables.tuning_table(report)
    with whole_report(args.out / "tune.json", report) as out:
        exit_plots.plot_tuning(report, out / "tune.png")
        write_text(out / "tune.txt", table + "\n")
        if best is not None:
            policy = replace(best.policy, model=model_sizes(translator.model))
            policy.write(out / "policy.json", {**head, **best.figures})
    print(table)
    path = args.out / "policy.json"
    if best is None:
        kept = f"; {path} is from an earlier run" if path.exists() else ""
        raise DepthplugError(f"no policy that was tried meets {goal}: see the table{kept}")
    print(f"The chosen policy is in {path}, for --policy-file.")
