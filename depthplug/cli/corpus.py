"""Download a paper's corpus and prepare it in the standard way. A rerun resumes."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from depthplug.base.errors import DepthplugError, check_at_least

NAMES = "iwslt14", "wmt14_en_fr", "wmt16_en_de", "wmt18_en_de"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=NAMES, help="the corpus")
    parser.add_argument("out", type=Path, metavar="OUT", help="gets tok/ and bin/")
    parser.add_argument(
        "given",
        type=Path,
        nargs="?",
        metavar="ARCHIVE_OR_FOLDER",
        help="an archive, or a folder with archives or their files; the rest is downloaded",
    )
    parser.add_argument("--mirror", metavar="URL", help="download each archive from URL/NAME")
    parser.add_argument(
        "--checksums", type=Path, metavar="FILE", help="of the archives, by sha256sum or md5sum"
    )
    parser.add_argument(
        "--vocab-size", type=int, metavar="N", help="BPE merges or SentencePiece types"
    )
    parser.add_argument("--workers", type=int, metavar="N", help="processes (default: all cores)")
    parser.epilog = "The exit status is 3 if an archive is not at hand and cannot be downloaded."


def run(args: argparse.Namespace) -> None:
    workers = len(os.sched_getaffinity(0)) if args.workers is None else args.workers
    check_at_least("workers", workers, 1, most=1024)
    if args.vocab_size is not None:
        check_at_least("vocab_size", args.vocab_size, 5, most=10**6)
    if args.out.exists() and not args.out.is_dir():
        raise DepthplugError(f"{args.out} is a file, but a folder is needed")
    from depthplug.corpus.downloads.archives import Origins, read_checksums
    from depthplug.corpus.stages import prepare_corpus
    from depthplug.corpus.standard import CORPORA

    checksums = {} if args.checksums is None else read_checksums(args.checksums)
    corpus = replace(CORPORA[args.name], size=args.vocab_size or CORPORA[args.name].size)
    origins = Origins(args.given, args.mirror, checksums)
    prepare_corpus(args.name, corpus, origins, args.out, workers)
