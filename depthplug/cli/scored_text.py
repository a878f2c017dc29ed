"""The flags that name a test set, and what they give: its text, and how to score it."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from depthplug.base.errors import DepthplugError
from depthplug.cli import model_flags, text_flags

if TYPE_CHECKING:
    from depthplug.evaluation.significance import Scoring
    from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

_BLEU_TOKENIZERS = "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"


class ScoredText(NamedTuple):
    translator: "Translator"
    sources: list[str]
    references: list[tuple[str, ...]]
    scoring: "Scoring"


def add_bleu(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bleu-tokenizer", choices=_BLEU_TOKENIZERS, help="default: by the target language"
    )


def add_metric(parser: argparse.ArgumentParser, default: str = "bleu") -> None:
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help=f"to rank by: bleu, chrf, chrf++, or one of --user-dir (default: {default})",
    )


def add_references(parser: argparse.ArgumentParser, description: str, *, required: bool) -> None:
    parser.add_argument(
        "--reference",
        type=Path,
        action="append",
        required=required,
        help=f"{description}; give the flag once for each reference",
    )


def add_arguments(parser: argparse.ArgumentParser, *, bleu: bool = True) -> None:
    parser.add_argument(
        "--source", type=Path, required=True, help="raw source text, or a file with both languages"
    )
    add_references(parser, "its raw translation", required=False)
    text_flags.add_reading(parser)
    if bleu:
        add_bleu(parser)


def load(args: argparse.Namespace) -> ScoredText:
    """The model, and the text in its languages."""
    translator = model_flags.load_model(args)
    from depthplug.evaluation.significance import Scoring
    from depthplug.text.lines import display_name
    from depthplug.text.metrics import SAMPLE_LINES, first_references
    from depthplug.text.sentences import looks_tokenized

    vocabulary, paths = translator.vocabulary, [args.source, *(args.reference or ())]
    rows = list(filter(None, text_flags.model_reader(args, vocabulary, *paths).pairs(paths)))
    if not rows:
        raise DepthplugError(f"{display_name(args.source)} is empty")
    sources, references = [row[0] for row in rows], [present(row[1:]) for row in rows]
    if not args.tokenized and looks_tokenized(first_references(references)):
        if vocabulary.pipeline.tokenizer is not None and looks_tokenized(sources):
            logger.info("this text is tokenised, so it is read and scored as with --tokenized")
            translator = translator.for_tokenized_text()
        elif vars(args).get("bleu_tokenizer", "none") != "none":
            logger.warning("the references look tokenised, but this BLEU is meant for raw text")
    if translator.tokenized:
        words = translator.codec.target_text.words
        references = [tuple(map(words, one)) for one in references]
    scoring = Scoring(
        target_lang=vocabulary.target_lang,
        tokenize=vars(args).get("bleu_tokenizer") or ("none" if translator.tokenized else None),
        lowercase=vocabulary.pipeline.lowercase,
        metric=vars(args).get("metric") or "bleu",
        sources=sources,
    )
    if "bleu_tokenizer" in args:  # A missing tokeniser is refused before the work starts.
        scoring.bleu(references[:SAMPLE_LINES])
    return ScoredText(translator, sources, references, scoring)


def present(references: tuple[str, ...]) -> tuple[str, ...]:
    """One sentence's, without those that a translator left blank."""
    return tuple(filter(None, references)) or ("",)
