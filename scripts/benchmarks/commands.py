"""Raw text from a file to a file: `depthplug translate` beside a program around CTranslate2.

Both take the model's own text steps, and whole lines. Use an idle machine.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from statistics import median
from typing import Any

from systems import CT2_TYPES
from timing import add_common_arguments, add_text_arguments, median_ratio, report

from depthplug.formats.cells import plain_cell
from depthplug.formats.ctranslate2 import write_ctranslate2
from depthplug.formats.folder import write_folder
from depthplug.text.lines import read_lines
from depthplug.translator.loading import Stock, load_translator

_CTRANSLATE2 = """
import pickle, sys
sys.modules["torch"] = None  # Only its converters need that.
import ctranslate2
from depthplug.text.processor import TextProcessor
folder, device, precision, size, beam, limit = sys.argv[1:]
known = pickle.load(open(f"{folder}/vocabulary", "rb"))
source = TextProcessor(known, known.source_lang, source=True)
target = TextProcessor(known, known.target_lang)
translator = ctranslate2.Translator(folder, device.partition(":")[0], compute_type=precision)
rules = {"max_batch_size": int(size), "beam_size": int(beam), "max_decoding_length": int(limit)}
for found in translator.translate_iterable(map(source.encode, sys.stdin), **rules):
    print(target.decode(found.hypotheses[0]))
"""


def seconds_for(command: list[str], lines: list[str]) -> float | None:
    """None if it fails, as CTranslate2 does without its cuBLAS."""
    started, text = time.perf_counter(), "".join(f"{one}\n" for one in lines).encode()
    done = subprocess.run([sys.executable, *command], input=text, stdout=subprocess.PIPE)
    is_whole = not done.returncode and done.stdout.count(b"\n") == len(lines)
    return time.perf_counter() - started if is_whole else None


def rows(args: argparse.Namespace, scratch: Path) -> Iterator[dict[str, Any]]:
    plain = load_translator(args.checkpoint, Stock(), device="cpu", packed=False)
    for folder in (ours := scratch / "ours"), (peer := scratch / "peer"):
        folder.mkdir()
    write_folder(plain.model, plain.vocabulary, ours, precision=args.precision)
    write_ctranslate2(plain_cell(plain.model, plain.vocabulary), peer, args.precision)
    (peer / "vocabulary").write_bytes(pickle.dumps(plain.vocabulary))
    lines = list(islice(read_lines(args.source), args.lines)) * args.copies
    for size, beam in product(args.batch_sizes, args.beams):
        values = {
            "device": args.device,
            "batch-size": size,
            "beam": beam,
            "max-len-b": args.max_len_b,
        }
        flags = [f"--{name}={one}" for name, one in values.items()]
        given = peer, args.device, CT2_TYPES[args.precision], size, beam, args.max_len_b
        commands = {
            "CTranslate2": ["-c", _CTRANSLATE2, *map(str, given)],
            "depthplug": [
                "-m",
                "depthplug",
                "translate",
                str(ours),
                "--no-split-sentences",
                *flags,
            ],
        }
        turns = [[seconds_for(x, lines) for x in commands.values()] for _ in range(args.rounds)]
        theirs, own = ([*filter(None, column)] for column in zip(*turns, strict=True))
        if len(own) < args.rounds:
            raise SystemExit("depthplug translate failed")
        yield {
            **{"batch": size, "beam": beam, "lines": len(lines)},
            "depthplug s": round(median(own), 2),
            "of which its start": round(seconds_for(commands["depthplug"], lines[:1]) or 0, 2),
            "CTranslate2 s": round(median(theirs), 2) if theirs else None,
            "over CTranslate2": median_ratio(theirs, own) if len(theirs) == len(own) else None,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    add_text_arguments(parser)
    parser.add_argument("--precision", choices=CT2_TYPES, default="fp32")
    parser.add_argument("--lines", type=int, help="only the first of --source")
    parser.add_argument("--copies", type=int, default=1, help="of those lines")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[32])
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 4])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        report(rows(args, Path(scratch)), args)


if __name__ == "__main__":
    main()
