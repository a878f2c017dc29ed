"""Time and peak memory for a text, and then for ten copies of it. Use an idle machine."""

import argparse
import time
from itertools import chain, repeat

from systems import peak_bytes
from timing import add_common_arguments, add_text_arguments, report

import depthplug
from depthplug.text.lines import read_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    add_text_arguments(parser)
    parser.add_argument("--beam", type=int, default=1)
    args = parser.parse_args()
    translator = depthplug.load(args.checkpoint, device=args.device)
    lines = list(read_lines(args.source))
    options = {"beam": args.beam, "max_len_b": args.max_len_b, "warn": False}
    translator.translate(lines[:64], **options)  # It warms up.
    rows = []
    for copies in 1, 10:
        started = time.perf_counter()
        count = sum(1 for _ in translator.stream(chain(*repeat(lines, copies)), **options))
        seconds = round(time.perf_counter() - started, 2)
        rows.append({"lines": count, "seconds": seconds, "peak MB": peak_bytes() >> 20})
    report(rows, args)


if __name__ == "__main__":
    main()
