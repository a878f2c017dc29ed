"""Clean raw text, split it into subwords and binarise it for fairseq-train."""

import argparse
import logging
import re
from pathlib import Path

from depthplug.base.errors import DepthplugError, check_at_least, flag
from depthplug.cli import text_flags
from depthplug.corpus.cleaning import Cleaning
from depthplug.text.pipeline import Pipeline
from depthplug.text.vocabulary import Vocabulary, parse_pairs, split_pair

logger = logging.getLogger(__name__)

_LISTED = 20
_WITHOUT_EFFECT = {
    "like": ("character_coverage",),
    "valid": ("seed",),
    "only_source": ("max_length", "max_ratio", "keep_duplicates", "keep_overlap"),
    "lang_pairs": ("columns",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A PREFIX names the files PREFIX.SOURCE_LANG and PREFIX.TARGET_LANG, which may end in .sgm "
        "or .xml, or one .tsv, .tmx or .xml file. Each may be compressed with gzip, xz or bzip2. "
        "With --lang-pairs, {pair}, {source} and {target} in a PREFIX stand for each pair's."
    )
    parser.add_argument("-s", "--source-lang", help="such as de")
    other = parser.add_mutually_exclusive_group(required=True)
    other.add_argument("-t", "--target-lang", help="such as en")
    other.add_argument("--only-source", action="store_true", help="monolingual text, in -s")
    other.add_argument("--lang-pairs", metavar="S-T,...", help="several pairs, with one vocabulary")
    parser.add_argument("--train", required=True, metavar="PREFIX", help="the text to learn from")
    parser.add_argument(
        "--valid", metavar="PREFIX", help="the text to tune on (default: held out from --train)"
    )
    parser.add_argument("--seed", type=int, help="chooses the pairs to hold out (default: 1)")
    parser.add_argument("--test", metavar="PREFIX", help="no line of it is ever dropped")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    vocabulary = parser.add_mutually_exclusive_group()
    vocabulary.add_argument(
        "--vocab-size",
        type=int,
        metavar="N",
        help="learn one SentencePiece model of N types (default: by the amount of text)",
    )
    vocabulary.add_argument(
        "--like",
        type=Path,
        metavar="CKPT_OR_DIR",
        help="use this model's dictionaries and text pipeline",
    )
    parser.add_argument(
        "--character-coverage",
        type=float,
        help="share of the characters that get a type; the rest go as bytes (default: 1)",
    )
    text_flags.add_steps(parser)
    text_flags.add_tokenized(parser)
    parser.add_argument(
        "--max-length",
        type=int,
        help=f"drop pairs with more subwords on a side (default: {Cleaning.max_length})",
    )
    parser.add_argument(
        "--max-ratio",
        type=float,
        help=f"drop pairs with a larger ratio of lengths (default: {Cleaning.max_ratio:g})",
    )
    parser.add_argument("--keep-duplicates", action="store_true", help="of training pairs")
    parser.add_argument(
        "--keep-overlap",
        action="store_true",
        help="keep training pairs whose source is in --valid or --test",
    )
    text_flags.add_reading(parser)


def _languages(args: argparse.Namespace) -> list[tuple[str, str]]:
    """Each pair, or the one language twice."""
    if args.lang_pairs is not None:
        if args.source_lang is not None:
            raise DepthplugError("--lang-pairs cannot be combined with -s")
        return list(map(split_pair, parse_pairs(args.lang_pairs)))
    if args.source_lang is None:
        raise DepthplugError("-s is needed, or else --lang-pairs")
    target = args.source_lang if args.only_source else args.target_lang
    for name, lang in ("-s", args.source_lang), ("-t", target):
        # fairseq finds the pair by splitting file names at "." and "-".
        if not re.fullmatch(r"\w+", lang):
            raise DepthplugError(f"{name} {lang}: use only letters, digits and _, as in pt_BR")
    if args.source_lang == args.target_lang:
        raise DepthplugError(f"-s and -t are both {args.source_lang}: they must differ")
    return [(args.source_lang, target)]


def check(args: argparse.Namespace) -> None:
    """The flags alone."""
    _languages(args)
    if args.vocab_size is not None:
        check_at_least("vocab_size", args.vocab_size, 5, most=10**6)
    if args.character_coverage is not None and not 0.98 <= args.character_coverage <= 1:
        raise DepthplugError(f"--character-coverage {args.character_coverage}: must be 0.98 to 1")
    for other, names in _WITHOUT_EFFECT.items():
        for name in names if vars(args)[other] else ():
            if vars(args)[name] is not None and vars(args)[name] is not False:
                raise DepthplugError(f"{flag(name)} has no effect with {flag(other)}: leave it out")


def _vocabulary(args: argparse.Namespace, source: str, target: str) -> Vocabulary:
    from depthplug.formats.data_folder import vocabulary_like

    if args.like is not None:
        return vocabulary_like(args.like, source, target).with_steps(args.tokenizer, args.lowercase)
    steps = {"tokenizer": args.tokenizer, "lowercase": args.lowercase}
    return Vocabulary(
        source_lang=source,
        target_lang=target,
        source_dictionary="",
        target_dictionary="",
        pipeline=Pipeline(lossless=True, split_hyphens=args.tokenizer is not None, **steps),
    )


def run(args: argparse.Namespace) -> None:
    check(args)
    languages = _languages(args)
    limits = {name: vars(args)[name] for name in ("max_length", "max_ratio")}
    cleaning = Cleaning(**{name: one for name, one in limits.items() if one is not None})
    from depthplug.corpus.prepare import NewSubwords, prepare
    from depthplug.corpus.readers.prefixes import locate
    from depthplug.corpus.splits import Rules, Split

    given, several = [], args.lang_pairs is not None
    for source, target in languages:
        vocabulary = _vocabulary(args, source, target)
        names = {"pair": f"{source}-{target}", "source": source, "target": target}
        for kind in filter(vars(args).get, ("train", "valid", "test")):
            prefix = vars(args)[kind]
            for key, value in names.items() if several else ():
                prefix = prefix.replace(f"{{{key}}}", value)
            paths = locate(prefix, [source] if args.only_source else [source, target])
            reader, suffix = (
                text_flags.reader(args, (source, target)),
                f".{names['pair']}" * several,
            )
            given.append(Split(reader, prefix, paths, kind, suffix, vocabulary))
    text_flags.check_columns(args, [path for one in given for path in one.paths])
    rules = Rules(
        tokenized=args.tokenized,
        both_ways=several or args.only_source,
        keep_duplicates=args.keep_duplicates,
        keep_overlap=args.keep_overlap,
        seed=None if args.valid else 1 if args.seed is None else args.seed,
    )
    subwords = None if args.like else NewSubwords(args.vocab_size, args.character_coverage or 1.0)
    for split in prepare(given, rules, subwords, cleaning, args.out):
        origin = "" if split.paths else f", held out from --train with seed {rules.seed}"
        logger.info("%s%s: %s", split.name, origin, split.report)
        for lang, counts in ((lang, one) for lang, one in split.lacking.items() if one):
            listed = ", ".join(f"{one!r} ({count})" for one, count in counts.most_common(_LISTED))
            listed += f" and {len(counts) - _LISTED} more" * (len(counts) > _LISTED)
            logger.warning(
                "%s.%s: the model lacks these, in so many lines: %s", split.name, lang, listed
            )
