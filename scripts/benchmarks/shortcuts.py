"""What --precision, --shortlist and --draft-depth cost in BLEU and save in seconds.

It needs a trained model. The settings take turns on parts of the text. Use an idle machine.
"""

import argparse
import copy
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

from timing import add_common_arguments, add_text_arguments, report
from widening import widened

from depthplug.evaluation.decoding import Way, compare_ways, tally_of
from depthplug.evaluation.significance import Scoring
from depthplug.kernels.packing import pack
from depthplug.text.lines import read_columns
from depthplug.translator.api import Translator
from depthplug.translator.loading import Stock, load_translator

Variant = tuple[Translator, dict[str, Any]]
"""A model, and its options beside the shared ones."""


def compare(
    variants: dict[str, Variant], sources: list[str], references: list[str], **shared: Any
) -> Iterator[dict[str, Any]]:
    """Each variant against the first."""
    batch = shared["batch_size"]
    ways = [Way(translator, {**shared, **options}) for translator, options in variants.values()]
    found = compare_ways(ways, sources, batch)
    texts = [one.lines for one in found]
    scores = [one["bleu"] for one in Scoring().compare(texts, references).systems]
    for name, decoding, bleu in zip(variants, found, scores, strict=True):
        text, tally = decoding.lines, tally_of(decoding.translations)
        yield {
            "batch": batch,
            "beam": shared["beam"],
            "setting": name,
            "lines": len(text),
            "BLEU": round(bleu.score, 2),
            "p": bleu.p_value and round(bleu.p_value, 3),
            "same lines": round(mean(map(str.__eq__, text, texts[0])), 4),
            "accepted": round(tally.acceptance, 3) if tally.drafts_checked else None,
            "tokens/s": round(tally.tokens / decoding.seconds),
            "speed": round(found[0].seconds / decoding.seconds, 2),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    add_text_arguments(parser)
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--shortlist", type=Path, required=True)
    parser.add_argument("--draft-depth", type=int, default=1)
    parser.add_argument("--draft-tokens", type=int, nargs="+", default=[4])
    parser.add_argument("--widen", type=int, default=1, help="time a model so many times as wide")
    args = parser.parse_args()
    sources, references = read_columns([args.source, args.reference])
    plain = load_translator(args.checkpoint, Stock(), device="cpu", packed=False)
    whole = plain.model if args.widen == 1 else widened(plain.model, args.widen)
    models = {}
    for precision in "fp32", "bf16", "int8":
        model = copy.deepcopy(whole).to(args.device)
        model.set_precision(precision)
        pack(model)
        models[precision] = Translator(model, plain.vocabulary)

    lossy: dict[str, Variant] = {name: (model, {}) for name, model in models.items()}
    for name in "fp32", "int8":
        lossy[f"{name}, shortlist"] = models[name], {"shortlist": args.shortlist}
    drafts: dict[str, Variant] = {"greedy": lossy["fp32"]}
    for count in args.draft_tokens:
        options = {"draft_depth": args.draft_depth, "draft_tokens": count}
        drafts[f"{count} drafted by exit {args.draft_depth}"] = models["fp32"], options
    rows = [
        row
        for variants, batch, beam in ((lossy, 32, 5), (drafts, 1, 1), (drafts, 32, 1))
        for row in compare(
            variants, sources, references, batch_size=batch, beam=beam, max_len_b=args.max_len_b
        )
    ]
    report(rows, args)


if __name__ == "__main__":
    main()
