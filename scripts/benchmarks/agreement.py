"""How many lines of a text a stock checkpoint translates exactly as stock fairseq does.

fairseq's side is `fairseq-interactive`, with no plugin, in a process of its own.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from sacrebleu.metrics.bleu import BLEU
from timing import add_common_arguments, report

import depthplug
from depthplug.text.characters import one_line
from depthplug.text.lines import read_columns
from depthplug.text.subwords import SentencePiece

# Stock fairseq cannot read its own checkpoints without the first line.
STOCK_FAIRSEQ = """
import argparse, torch; torch.serialization.add_safe_globals([argparse.Namespace])
from fairseq_cli.interactive import cli_main; cli_main()
"""


def stock_translations(sources: list[str], beam: int, args: argparse.Namespace) -> list[str]:
    command = [sys.executable, "-c", STOCK_FAIRSEQ, args.data, "--path", args.checkpoint]
    command += ["-s", args.source_lang, "-t", args.target_lang, "--bpe", "sentencepiece"]
    command += ["--sentencepiece-model", args.data / "sentencepiece.model"]
    command += f"--beam {beam} --max-len-b {args.max_len_b} --batch-size 64".split()
    command += ["--buffer-size", "2000", *["--cpu"] * (args.device == "cpu")]
    printed = subprocess.run(
        command,
        input="".join(f"{line}\n" for line in sources),
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONUTF8": "1"},
        encoding="utf-8",
        check=True,
    ).stdout
    lines = (line.split("\t")[2] for line in printed.split("\n") if line.startswith("H-"))
    return [one_line(SentencePiece(b"").join(line.split(" "))) for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--data", type=Path, required=True, help="with a sentencepiece.model")
    parser.add_argument("--test", type=Path, required=True, help="the prefix of the raw text")
    parser.add_argument("-s", "--source-lang", default="de")
    parser.add_argument("-t", "--target-lang", default="en")
    parser.add_argument("--max-len-b", type=int, default=200)
    args = parser.parse_args()

    langs = args.source_lang, args.target_lang
    sources, references = read_columns([Path(f"{args.test}.{lang}") for lang in langs])
    translator = depthplug.load(
        args.checkpoint,
        data=args.data,
        source_lang=langs[0],
        target_lang=langs[1],
        device=args.device,
    )
    bleu, rows = BLEU(references=[references]), []
    for beam in 1, 5:
        ours = translator.translate(
            sources, beam=beam, max_len_b=args.max_len_b, warn=False, bare=True
        )
        stock = stock_translations(sources, beam, args)
        same = sum(a == b for a, b in zip(ours, stock, strict=True))
        rows.append(
            {
                "beam": beam,
                "same lines": f"{same} of {len(sources)}",
                "BLEU": round(bleu.corpus_score(ours, None).score, 2),
                "fairseq's BLEU": round(bleu.corpus_score(stock, None).score, 2),
            }
        )
    report(rows, args)


if __name__ == "__main__":
    main()
