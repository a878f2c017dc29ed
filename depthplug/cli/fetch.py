"""Get a corpus's raw text: from DEPTHPLUG_DATA, by download, or from a toy grammar."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", choices=["multi30k", "generated"])
    parser.add_argument("--out", type=Path, required=True, help="for {train,valid,test}.LANG")
    parser.add_argument("--langs", default="de,en", help="of Multi30k (default: de,en)")
    parser.epilog = "The exit status is 3 if a file is not at hand and cannot be downloaded."


def run(args: argparse.Namespace) -> None:
    if args.corpus == "generated":
        from depthplug.corpus.generated import write_generated_corpus

        write_generated_corpus(args.out)
    else:
        from depthplug.corpus.multi30k import fetch_multi30k

        fetch_multi30k(args.out, args.langs.split(","))
