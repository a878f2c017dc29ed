"""Test whether translations differ from a baseline's, with sacreBLEU's paired test."""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.cli import model_flags, scored_text, text_flags
from depthplug.text.languages import UNKNOWN_LANGUAGE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", type=Path, help="the baseline's translations")
    parser.add_argument("systems", type=Path, nargs="+", help="other translations of the same text")
    scored_text.add_references(parser, "the raw translation", required=True)
    parser.add_argument(
        "-t",
        "--target-lang",
        default=UNKNOWN_LANGUAGE,
        help="for BLEU's tokeniser (default: by the script), and of a file with several languages",
    )
    parser.add_argument(
        "--test",
        choices=["bs", "ar"],
        default="bs",
        help="paired bootstrap or approximate randomisation (default: bs)",
    )
    parser.add_argument("--samples", type=int, help="default: 1,000 for bs and 10,000 for ar")
    parser.add_argument("--lowercase", action="store_true", help="ignore case")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    scored_text.add_bleu(parser)
    scored_text.add_metric(parser)
    parser.add_argument("--source", type=Path, help="what was translated, for a metric of your own")
    model_flags.add_user_dir(parser)
    text_flags.add_reading(parser)


def run(args: argparse.Namespace) -> None:
    from depthplug.corpus.readers.rows import SOURCE, TARGET
    from depthplug.evaluation.significance import METRICS, Scoring
    from depthplug.reports.tables import comparison_table

    scoring = Scoring(
        target_lang=args.target_lang,
        tokenize=args.bleu_tokenizer,
        lowercase=args.lowercase,
        test=args.test,
        samples=args.samples,
        metric=args.metric or "bleu",
    )
    if scoring.metric in METRICS and args.source is not None:
        raise DepthplugError(f"--source has no effect with --metric {scoring.metric}")
    if scoring.metric not in METRICS and args.source is None:
        raise DepthplugError(f"--metric {scoring.metric} needs --source")
    paths, count = [args.baseline, *args.systems], len(args.reference)
    text_flags.check_columns(args, files := [*args.reference, *paths])
    reader = text_flags.reader(args, (UNKNOWN_LANGUAGE, args.target_lang))
    sources = [args.source] if args.source else []
    sides = [TARGET] * len(files) + [SOURCE] * len(sources)
    if not (rows := list(reader.aligned([*files, *sources], sides))):
        raise DepthplugError(f"{files[0]} is empty")
    scoring = replace(scoring, sources=[row[-1][0] for row in rows if sources])
    references = [scored_text.present(sum(row[:count], ())) for row in rows]
    outputs = [[row[place][0] for row in rows] for place in range(count, len(files))]
    comparison = scoring.compare(outputs, references)
    names = [str(path) for path in paths]
    if not args.json:
        print(comparison_table(names, comparison))
        return
    systems = [
        {"name": name, **{metric: asdict(score) for metric, score in scores.items()}}
        for name, scores in zip(names, comparison.systems, strict=True)
    ]
    report = {"format_version": 1, "signatures": comparison.signatures, "systems": systems}
    print(json.dumps(report, indent=2))
