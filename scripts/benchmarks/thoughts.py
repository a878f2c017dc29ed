"""A trained model's time at each number of thoughts, over that of a plain model.

Both translate the same text, taking turns. Use an idle machine.
"""

import argparse
from pathlib import Path

from timing import add_common_arguments, add_text_arguments, report

import depthplug
from depthplug.evaluation.decoding import Way, compare_ways, tally_of
from depthplug.text.lines import read_lines

SETTINGS = (1, 1), (32, 5)  # batch size and beam


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    add_text_arguments(parser)
    parser.add_argument("--plain", type=Path, required=True, help="the checkpoint to compare with")
    args = parser.parse_args()
    plain, own = (depthplug.load(one, device=args.device) for one in (args.plain, args.checkpoint))
    counts = range(own.model.decoder.thoughts + 1)
    systems = {"plain": Way(plain, {})}
    systems.update({f"k = {one}": Way(own, {"decode_thoughts": one}) for one in counts})

    sources, rows = list(read_lines(args.source)), []
    for batch, beam in SETTINGS:
        search = {"batch_size": batch, "beam": beam, "max_len_b": args.max_len_b}
        ways = [Way(translator, {**search, **more}) for translator, more in systems.values()]
        found = compare_ways(ways, sources, batch)
        rows += [
            {
                "batch": batch,
                "beam": beam,
                "system": name,
                "tokens": tally_of(one.translations).tokens,
                "ms a sentence": round(1000 * one.seconds / len(sources), 2),
                "time": round(one.seconds / found[0].seconds, 2),
            }
            for name, one in zip(systems, found, strict=True)
        ]
    report(rows, args)


if __name__ == "__main__":
    main()
