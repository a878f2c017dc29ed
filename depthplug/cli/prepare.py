"""Clean raw text, split it into subwords and binarise it for fairseq-train."""

import argparse
import logging
import re
from pathlib import Path

import depthplug
from depthplug.base.errors import DepthplugError, check_at_least
from depthplug.cli import shared
from depthplug.corpus.cleaning import Cleaning
from depthplug.text.vocabulary import Pipeline, Vocabulary, parse_pairs, split_pair

logger = logging.getLogger(__name__)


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
    parser.add_argument("--valid", required=True, metavar="PREFIX", help="the text to tune on")
    parser.add_argument("--test", metavar="PREFIX", help="no line of it is ever dropped")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    vocabulary = parser.add_mutually_exclusive_group(required=True)
    vocabulary.add_argument(
        "--vocab-size", type=int, metavar="N", help="learn one SentencePiece model of N types"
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
        default=1.0,
        help="share of the characters that a new vocabulary covers (default: %(default)s)",
    )
    shared.add_text_arguments(parser)
    parser.add_argument(
        "--max-length",
        type=int,
        default=Cleaning.max_length,
        help="drop pairs with more subwords on a side (default: %(default)s)",
    )
    parser.add_argument(
        "--max-ratio",
        type=float,
        default=Cleaning.max_ratio,
        help="drop pairs with a larger ratio of lengths (default: %(default)s)",
    )
    parser.add_argument(
        "--columns",
        type=shared.number_list,
        metavar="S,T",
        help="the source and target columns of a TSV file, counted from 1",
    )
    shared.add_encoding_argument(parser)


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


def _check(args: argparse.Namespace) -> None:
    if args.vocab_size is not None:
        check_at_least("vocab_size", args.vocab_size, 5)
    if not 0.98 <= args.character_coverage <= 1:
        raise DepthplugError(f"--character-coverage {args.character_coverage}: must be 0.98 to 1")
    if args.columns and (
        len(args.columns) != 2 or len(set(args.columns)) != 2 or min(args.columns) < 1
    ):
        given = ",".join(map(str, args.columns))
        raise DepthplugError(f"--columns {given}: must be two different numbers, from 1")
    if args.columns and args.target_lang is None:
        raise DepthplugError("--columns is for one pair, and needs -t")


def _vocabulary(args: argparse.Namespace, source: str, target: str) -> Vocabulary:
    from depthplug.loading import vocabulary_like

    if args.like is not None:
        return vocabulary_like(args.like, source, target)
    return Vocabulary(
        source_lang=source,
        target_lang=target,
        source_dictionary="",
        target_dictionary="",
        pipeline=Pipeline(),
    )


def run(args: argparse.Namespace) -> None:
    languages = _languages(args)
    _check(args)
    cleaning = Cleaning(args.max_length, args.max_ratio)
    depthplug.register()
    from depthplug.corpus.parallel import MonolingualReader, ParallelReader
    from depthplug.corpus.prepare import NewSubwords, Text, prepare

    texts, columns = [], args.columns and (args.columns[0], args.columns[1])
    for source, target in languages:
        vocabulary = _vocabulary(args, source, target).with_steps(args.tokenizer, args.lowercase)
        reader = (
            MonolingualReader(source, args.encoding)
            if args.only_source
            else ParallelReader(source, target, args.encoding, columns)
        )
        names = {"pair": f"{source}-{target}", "source": source, "target": target}
        for split in filter(vars(args).get, ("train", "valid", "test")):
            prefix, name = vars(args)[split], split
            if args.lang_pairs is not None:
                name = f"{split}.{names['pair']}"
                for key, value in names.items():
                    prefix = prefix.replace(f"{{{key}}}", value)
            texts.append(Text(reader, prefix, split, name, vocabulary))
    subwords = None if args.like else NewSubwords(args.vocab_size, args.character_coverage)
    prepare(texts, subwords, cleaning, args.out)
    for text in texts:
        logger.info("%s: %s", text.name, text.report)
