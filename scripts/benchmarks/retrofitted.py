"""The depths that `depthplug retrofit` adds, on single sentences and as drafts.

It also sets full depth beside the original model, and beside that cut short. Use an idle machine.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from shortcuts import Variant, compare
from timing import add_common_arguments, add_text_arguments, report

import depthplug
from depthplug.evaluation.selection import cell_name, cell_options
from depthplug.text.lines import read_columns
from depthplug.training.retrofit import SHORTLIST


def rows(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    sources, references = read_columns([args.source, args.reference])
    step = max(len(sources) // args.single_lines, 1)
    given = {"source_lang": args.source_lang, "target_lang": args.target_lang}
    shared: dict[str, Any] = {x: getattr(args, x) for x in ("beam", "max_len_a", "max_len_b")}
    greedy: dict[str, Any] = {**shared, "beam": 1}
    listed = {"shortlist": args.checkpoint / SHORTLIST}

    def load(name: str | Path, precision: str) -> Any:
        return depthplug.load(name, device=args.device, precision=precision, **given)

    flexible, original = load(args.checkpoint, "int8"), load(args.original, "int8")
    (encoder, decoder), full = (
        (one.config for one in flexible.model.parts),
        {"full": (flexible, listed)},
    )
    depths = decoder.exit_blocks
    original.model.decoder.only_depths = None  # This allows what the commands refuse.
    if "original" in args.parts:
        others: dict[str, Variant] = {
            "original": (original, listed),
            "no shortlist": (flexible, {}),
            "original without its top layer": (
                original,
                {**listed, "decoder_depth": decoder.layers - 1},
            ),
        }
        yield from compare(full | others, sources, references, batch_size=32, **shared)
    some = sources[::step], references[::step]
    if "single" in args.parts:
        cells = product((encoder.layers, *encoder.exit_blocks[::-1]), depths[::-1])
        dial = {cell_name(one): (flexible, listed | cell_options(one)) for one in cells}
        yield from compare(full | dial, *some, batch_size=1, **shared)
    for precision in ("fp32", "int8") if "drafting" in args.parts else ():
        model = load(args.checkpoint, precision)
        drafts: dict[str, Variant] = {precision: (model, listed)}
        for depth in args.draft_depths or depths:
            for count in args.draft_tokens:
                own = {**listed, "draft_depth": depth, "draft_tokens": count}
                drafts[f"{precision}, {count} drafted at depth {depth}"] = model, own
        yield from compare(drafts, *some, batch_size=1, **greedy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    add_text_arguments(parser)
    parser.add_argument("--original", required=True, help="the model that was retrofitted")
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("-s", "--source-lang")
    parser.add_argument("-t", "--target-lang")
    parts = "original", "single", "drafting"
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--beam", type=int, default=1)
    parser.add_argument("--max-len-a", type=float, default=2)
    parser.add_argument("--single-lines", type=int, default=200, help="for batch 1")
    parser.add_argument("--draft-depths", type=int, nargs="+")
    parser.add_argument("--draft-tokens", type=int, nargs="+", default=[4])
    parser.set_defaults(max_len_b=10)
    args = parser.parse_args()
    report(list(rows(args)), args)


if __name__ == "__main__":
    main()
