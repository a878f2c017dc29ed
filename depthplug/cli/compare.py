"""Test whether translations differ from a baseline's, with sacreBLEU's paired test."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from depthplug.cli import shared
from depthplug.text.lines import read_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", type=Path, help="the baseline's translations")
    parser.add_argument("systems", type=Path, nargs="+", help="other translations of the same text")
    parser.add_argument("--reference", type=Path, required=True, help="the raw translation")
    parser.add_argument(
        "--test",
        choices=["bs", "ar"],
        default="bs",
        help="paired bootstrap or approximate randomisation (default: bs)",
    )
    parser.add_argument("--samples", type=int, help="default: 1,000 for bs and 10,000 for ar")
    parser.add_argument("--lowercase", action="store_true", help="ignore case")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    shared.add_bleu_argument(parser)
    shared.add_encoding_argument(parser)


def run(args: argparse.Namespace) -> None:
    from depthplug.analysis.significance import Scoring
    from depthplug.analysis.tables import comparison_table

    scoring = Scoring(
        tokenize=args.bleu_tokenizer, lowercase=args.lowercase, test=args.test, samples=args.samples
    )
    paths = [args.baseline, *args.systems]
    references, *outputs = read_columns([args.reference, *paths], args.encoding)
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
