"""A latent model's speed for one pair, beside a static model of as many layers, and all layers.

The static model is the pair's export, so that both write the same text. Use an idle machine.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import mean

from timing import add_common_arguments, add_text_arguments, report

import depthplug
from depthplug.evaluation.decoding import Way, compare_ways, tally_of
from depthplug.formats.cells import plain_cell
from depthplug.models.export import write_fairseq
from depthplug.text.lines import read_lines
from depthplug.translator.loading import Stock, load_translator

SETTINGS = (1, 1, 3), (32, 5, 1)  # batch size, beam, and the step between the lines that are used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    add_text_arguments(parser)
    parser.add_argument("-s", "--source-lang")
    parser.add_argument("-t", "--target-lang")
    args = parser.parse_args()
    pair = {"source_lang": args.source_lang, "target_lang": args.target_lang}
    with tempfile.TemporaryDirectory() as scratch:
        own, folder = (
            load_translator(args.checkpoint, Stock(**pair), device="cpu", packed=False).for_pair(),
            Path(scratch),
        )
        write_fairseq(plain_cell(own.model.at_depth(None, None), own.vocabulary), folder)
        static = depthplug.load(folder / "checkpoint.pt", data=folder, device=args.device)
    latent = depthplug.load(args.checkpoint, device=args.device).for_pair(**pair)
    whole = {"encoder_depth": latent.encoder_layers, "decoder_depth": latent.decoder_layers}
    systems = {"static": (static, {}), "latent": (latent, {}), "all layers": (latent, whole)}

    lines, rows = list(read_lines(args.source)), []
    for batch, beam, step in SETTINGS:
        shared, sources = (
            {"batch_size": batch, "beam": beam, "max_len_b": args.max_len_b},
            lines[::step],
        )
        ways = [Way(translator, {**shared, **more}) for translator, more in systems.values()]
        found = compare_ways(ways, sources, batch)
        rates = [tally_of(one.translations).tokens / one.seconds for one in found]
        for name, decoding, rate in zip(systems, found, rates, strict=True):
            rows.append(
                {
                    "batch": batch,
                    "beam": beam,
                    "system": name,
                    "decoder layers": round(tally_of(decoding.translations).average_exit),
                    "same lines": round(mean(map(str.__eq__, decoding.lines, found[0].lines)), 3),
                    "tokens/s": round(rate),
                    "speed": round(rate / rates[0], 2),
                }
            )
    report(rows, args)


if __name__ == "__main__":
    main()
