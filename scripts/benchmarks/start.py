"""Seconds from the start of `depthplug translate` to its first line, beside `import torch`.

Without a checkpoint, the model is Transformer base with random weights. The files are in the page
cache. Use an idle machine.
"""

import argparse
import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from synthetic import add_size_arguments, random_model
from timing import add_common_arguments, report

import depthplug
from depthplug.formats.cells import plain_cell
from depthplug.formats.ctranslate2 import write_ctranslate2
from depthplug.formats.folder import write_folder
from depthplug.models.export import write_fairseq
from depthplug.translator.loading import Stock, load_translator

_CTRANSLATE2 = """
import sys
sys.modules["torch"] = None  # Only its converters need that.
import ctranslate2
translator = ctranslate2.Translator(sys.argv[1], compute_type="int8")
print(translator.translate_batch([input().split()], max_decoding_length=int(sys.argv[2])))
"""


def seconds_to_first_line(command: list[str], line: str) -> float:
    started = time.perf_counter()
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-u", *command], **streams) as process:  # type: ignore[call-overload]
        process.stdin.write(f"{line}\n".encode())
        process.stdin.close()
        answer, seconds = process.stdout.readline(), time.perf_counter() - started
    if process.returncode or not answer:
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}")
    return seconds


def commands(args: argparse.Namespace, scratch: Path) -> dict[str, list[str]]:
    if args.checkpoint is None:
        model, vocabulary = random_model(args)
    else:
        plain = load_translator(args.checkpoint, Stock(), device="cpu", packed=False)
        model, vocabulary = plain.model, plain.vocabulary
    int8, fp32, stock, peer = folders = [scratch / one for one in ("int8", "fp32", "stock", "peer")]
    for folder in folders:
        folder.mkdir()
    write_folder(model, vocabulary, int8, precision="int8")
    write_folder(model, vocabulary, fp32)
    write_fairseq(plain_cell(model, vocabulary), stock)
    write_ctranslate2(plain_cell(model, vocabulary), peer, "int8")
    ours = ["-m", "depthplug", "translate", f"--device={args.device}", f"--max-len-b={args.length}"]
    file = (
        [str(args.checkpoint)] if args.checkpoint else [f"{stock}/checkpoint.pt", f"--data={stock}"]
    )
    return {
        "import torch": ["-c", "input(); import torch; print()"],
        "export, int8": [*ours, str(int8)],
        "export, fp32": [*ours, str(fp32)],
        "checkpoint, int8": [*ours, *file, "--precision=int8"],
        "checkpoint, fp32": [*ours, *file],
        "CTranslate2, int8": ["-c", _CTRANSLATE2, str(peer), str(args.length)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    add_size_arguments(parser)
    parser.add_argument("--checkpoint", type=Path, help="a trained model")
    parser.add_argument("--line", help="the text to translate (default: --length numbers)")
    args = parser.parse_args()
    line = args.line or " ".join(map(str, range(10, 9 + args.length)))
    compileall.compile_dir(depthplug.__path__[0], quiet=2)  # as pip does when it installs
    with tempfile.TemporaryDirectory() as scratch:
        systems = commands(args, Path(scratch))
        rounds = [
            [seconds_to_first_line(one, line) for one in systems.values()]
            for _ in range(args.rounds)
        ]
    rows = [
        {
            "system": name,
            "seconds": round(median(one[place] for one in rounds), 2),
            "over import torch": round(median(one[place] - one[0] for one in rounds), 2),
        }
        for place, name in enumerate(systems)
    ]
    report(rows, args)


if __name__ == "__main__":
    main()
