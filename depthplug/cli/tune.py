"""Find the depth, exit policy, beam and precision that best meet a goal, on validation data."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError, check_choice, flag
from depthplug.base.outputs import Report, write_text
from depthplug.cli import model_flags, report_flags, scored_text, search_flags
from depthplug.cli.parser import name_list
from depthplug.nn import combinations
from depthplug.nn.config import PRECISION_NAMES
from depthplug.search.exit_rules import POLICIES
from depthplug.search.policy import Policy
from depthplug.tuning.goals import GOALS, Goal

if TYPE_CHECKING:
    from depthplug.translator.api import Translator

_REPORT = Report("tune.json", r"tune\.(png|txt)|policy(\.shortlist)?\.json")
_WITHOUT_POLICY = Report("tune.json", r"tune\.(png|txt)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A --beam or --precision that is given stays, and one that is not is searched."
    scored_text.add_arguments(parser)
    report_flags.add_arguments(parser, _REPORT, "policy.json, tune.json and tune.png")
    goal = parser.add_argument_group("goal (one of)").add_mutually_exclusive_group(required=True)
    for name, description in GOALS.items():
        goal.add_argument(flag(name), type=float, metavar="X", help=description)
    parser.add_argument(
        "--exit-policy",
        dest="policy_names",
        type=name_list,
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
    report_flags.add_latency(parser)
    model_flags.add_model(parser)
    search_flags.add_search(parser)


def _policy_names(
    names: list[str] | None, translator: "Translator", selector: Policy | None
) -> list[str]:
    served = {"learned": translator.model.decoder.halting, "selector": selector}
    if names is None and not translator.model.has_every_exit:
        return ["fixed"]
    if names is None:
        return [name for name in POLICIES if served.get(name, True) is not None]
    if selector is not None and "selector" not in names:
        raise DepthplugError("--selector has no effect unless --exit-policy names selector")
    for name in names:
        check_choice("exit_policy", name, POLICIES)
        if name != "selector":
            translator.plan(exit_policy=name, exit_thresholds=1 if name == "confidence" else None)
        if name == "selector" and selector is None:
            raise DepthplugError("--exit-policy selector needs --selector")
    return names


def _setups(
    args: argparse.Namespace, goal: Goal, translator: "Translator", beam: int
) -> tuple[list[int], list[str]]:
    """The beams and the precisions to search, beginning with the model's own."""
    model = translator.model
    beams, precisions = [beam], [PRECISION_NAMES[model.precision]]
    if goal.is_timed and args.beam is None:
        beams += [one for one in (2, 1) if one < beam]
    if goal.is_timed and model_flags.precision(args) is None and precisions == ["fp32"]:
        precisions.append("int8" if model.decoder.device.type == "cpu" else "fp16")
    return beams, precisions


def run(args: argparse.Namespace) -> None:
    options = search_flags.decode_options(args)
    (goal,) = (Goal(name, bound) for name in GOALS if (bound := vars(args)[name]) is not None)
    if goal.clock != "seconds" and not args.latency_lines:
        raise DepthplugError(f"{goal} cannot be combined with --latency-lines 0")
    selector = None if args.selector is None else Policy.read(args.selector)
    if selector is not None and selector.exit_policy != "selector":
        raise DepthplugError(
            f"--selector {args.selector} holds {selector.exit_policy}, no selector"
        )
    report_flags.check_folder(args)
    translator, sources, references, scoring = scored_text.load(args)
    from depthplug.evaluation import decoding
    from depthplug.reports import exit_plots, tables
    from depthplug.search.plan import model_sizes
    from depthplug.tuning.candidates import screen
    from depthplug.tuning.rounds import Tuner

    translator.model.check_combines({combinations.TUNE: True})
    names = _policy_names(args.policy_names, translator, selector)
    translator.plan(encoder_depth=args.only_encoder_depth, policy_file=selector)
    depth = args.only_encoder_depth
    candidates = screen(translator, sources, references, names, depth, selector)
    args.out.mkdir(parents=True, exist_ok=True)
    settled, bleu = translator.options(**options), scoring.bleu(references)
    tuner = Tuner(
        translator=translator,
        goal=goal,
        names=names,
        sources=sources,
        bleu=bleu,
        options=options,
        latency_lines=args.latency_lines,
    )
    best = tuner.run(candidates, *_setups(args, goal, translator, settled.beam))
    head = {
        **decoding.describe_run(translator, args.label or args.source.name, options),
        "goal": str(goal),
        "sentences": len(sources),
        "signatures": {"bleu": str(bleu.get_signature())},
    }
    rows = [
        {
            **one.policy.settings(),
            **one.figures,
            "meets_goal": goal.is_met(one.figures),
            "chosen": one is best,
        }
        for one in tuner.trials
    ]
    report = {**head, "trials": rows}
    table = tables.tuning_table(report)
    with (_REPORT if best else _WITHOUT_POLICY).written(args.out, report) as out:
        exit_plots.plot_tuning(report, out / "tune.png")
        write_text(out / "tune.txt", table + "\n")
        if best is not None:
            policy = replace(
                best.policy,
                model=model_sizes(translator.model),
                shortlist=head["settings"]["shortlist"],
            )
            policy.write(out / "policy.json", {**head, **best.figures})
    print(table)
    path = args.out / "policy.json"
    if best is None:
        kept = f"; {path} is from an earlier run" if path.exists() else ""
        raise DepthplugError(f"no policy that was tried meets {goal}: see the table{kept}")
    print(f"The chosen policy is in {path}, for --policy-file.")
