"""Build the file for --shortlist from binarised training data."""

import argparse
from pathlib import Path

from depthplug.base.errors import DepthplugError, check_at_least
from depthplug.text.vocabulary import Vocabulary, language_pair

_VALIDATION_PAIRS = 5000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="the folder that the model was trained on")
    parser.add_argument("--out", type=Path, required=True, help="the shortlist file")
    for side in "source", "target":
        parser.add_argument(f"-{side[0]}", f"--{side}-lang", help="default: that of the data")
    for name, default, description in (
        ("--frequent", 1000, "target types that every sentence gets"),
        ("--per-token", 50, "further types for each source token"),
        ("--max-sentences", 1_000_000, "training pairs to count, evenly spaced"),
    ):
        shown = f"{description} (default: {default})"
        parser.add_argument(name, type=int, default=default, metavar="N", help=shown)


def run(args: argparse.Namespace) -> None:
    check_at_least("frequent", args.frequent, 0)
    check_at_least("per_token", args.per_token, 1)
    check_at_least("max_sentences", args.max_sentences, 1)
    if args.out.is_dir():
        raise DepthplugError(f"--out {args.out} is a folder, but a file is needed")
    if bool(args.source_lang) != bool(args.target_lang):
        raise DepthplugError("pass both -s and -t, or neither")
    langs = (args.source_lang, args.target_lang) if args.source_lang else language_pair(args.data)
    vocabulary = Vocabulary.read(args.data, *langs)
    from depthplug.corpus.cooccurrence import build_shortlist, coverage, read_pairs

    dictionaries = vocabulary.indexed()
    pairs = read_pairs(args.data, "train", langs, dictionaries, args.max_sentences)
    if pairs is None:
        raise DepthplugError(f"{args.data} holds no binarised training data for {'-'.join(langs)}")
    held_out = read_pairs(args.data, "valid", langs, dictionaries, _VALIDATION_PAIRS)
    sizes = {"frequent": args.frequent, "per_token": args.per_token}
    shortlist = build_shortlist(pairs, *dictionaries, **sizes)
    shortlist.write(args.out, vocabulary)
    share, size = coverage(shortlist, held_out or pairs)
    print(
        f"A sentence's list has {size:.0f} of {len(dictionaries[1])} types on average, and holds "
        f"{share:.2%} of the {'validation' if held_out else 'training'} set's target tokens."
    )
