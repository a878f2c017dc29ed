"""Flags that several commands take."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import depthplug
from depthplug import combinations
from depthplug.base.errors import DepthplugError, flag
from depthplug.search.options import DecodeOptions, Draft
from depthplug.search.policy import POLICIES, Policy
from depthplug.text.lines import read_columns
from depthplug.text.vocabulary import TOKENIZERS

if TYPE_CHECKING:
    from depthplug.analysis.significance import Scoring
    from depthplug.translator.api import Translator

_SEARCH_FLAGS = {
    "beam": (int, "beam width"),
    "batch_size": (int, "sentences per batch; with 1, each line is answered as it arrives"),
    "lenpen": (float, "length penalty: above 1 favours longer outputs"),
    "unkpen": (float, "penalty on the unknown token"),
    "min_len": (int, "fewest output tokens"),
    "max_len_a": (float, "an output has at most A * its source's length + B tokens"),
    "max_len_b": (int, "B; without either flag the limit is 200, or twice a longer source"),
    "no_repeat_ngram_size": (int, "no n-gram of this size occurs twice; 0 is off"),
    "temperature": (float, "divides the logits"),
}
ALL_LAYERS = "default: all layers, or those that gates select"
_PRECISIONS = "fp32", "fp16", "bf16", "int8"
_BLEU_TOKENIZERS = "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"


def number_list(text: str) -> list[int]:
    """An argparse type for "1,3,6"."""
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as 1,2") from None


def add_encoding_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", help="of input without a byte order mark (default: utf-8)")


def add_bleu_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bleu-tokenizer", choices=_BLEU_TOKENIZERS, help="default: sacreBLEU's own choice"
    )


def add_text_arguments(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--tokenizer", choices=TOKENIZERS, help="of the model's text: sacremoses, or Perl Moses"
    )
    parser.add_argument("--lowercase", action="store_true", help="the model's text is lowercased")


def add_scored_text_arguments(parser: argparse.ArgumentParser, *, bleu: bool = True) -> None:
    parser.add_argument("--source", type=Path, required=True, help="raw source text")
    parser.add_argument("--reference", type=Path, required=True, help="its raw translation")
    add_encoding_argument(parser)
    if bleu:
        add_bleu_argument(parser)


def read_scored_text(args: argparse.Namespace) -> list[list[str]]:
    """The sources and the references."""
    return read_columns([args.source, args.reference], args.encoding)


def scoring(args: argparse.Namespace, translator: "Translator") -> "Scoring":
    from depthplug.analysis.significance import Scoring

    return Scoring(
        target_lang=translator.vocabulary.target_lang,
        tokenize=vars(args).get("bleu_tokenizer", "none"),
        lowercase=translator.vocabulary.pipeline.lowercase,
    )


def add_report_arguments(parser: argparse.ArgumentParser, files: str) -> None:
    parser.add_argument("--out", type=Path, required=True, help=f"the folder for {files}")
    parser.add_argument("--label", help="the title of the results (default: the source's name)")


def check_report_folder(args: argparse.Namespace) -> None:
    if args.out.exists() and not args.out.is_dir():
        raise DepthplugError(f"--out {args.out} is a file, but a folder is needed")


def add_thoughts_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--decode-thoughts", type=int, metavar="K", help="after each token (default: as trained)"
    )


def add_policy_arguments(parser: argparse.ArgumentParser) -> None:
    depth = parser.add_argument_group("depth")
    depth.add_argument("--encoder-depth", type=int, metavar="N", help=ALL_LAYERS)
    depth.add_argument(
        "--decoder-depth", type=int, metavar="M", help=f"or a policy's ceiling ({ALL_LAYERS})"
    )
    add_thoughts_argument(depth)
    depth.add_argument("--exit-policy", choices=POLICIES, help="who chooses (default: fixed)")
    depth.add_argument(
        "--exit-thresholds",
        metavar="T,...",
        help="one for all layers, or one for each below the top",
    )
    depth.add_argument(
        "--policy-file", type=Path, help="from `depthplug tune` or `selector`; flags overrule it"
    )
    depth.add_argument("--seed", type=int, help="of the random policy (default: 1)")


def add_checkpoint_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="a depthplug or stock transformer checkpoint")
    for side in "source", "target":
        parser.add_argument(
            f"-{side[0]}",
            f"--{side}-lang",
            help="of a multilingual model's pair, or of a stock checkpoint that does not tell it",
        )
    stock = parser.add_argument_group("stock checkpoints")
    stock.add_argument("--data", type=Path, help="the folder with dict.*.txt and the subword model")
    add_text_arguments(stock)


def stock_options(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `depthplug.load` that complete a stock checkpoint."""
    names = "data", "source_lang", "target_lang", "tokenizer", "lowercase"
    return {name: vars(args)[name] for name in names}


def add_device_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: the GPU, if any)")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments of `depthplug.load`, and the search options."""
    add_checkpoint_arguments(parser)
    hardware = parser.add_argument_group("hardware")
    add_device_argument(hardware)
    hardware.add_argument("--threads", type=int, help="CPU threads (default: PyTorch's choice)")
    hardware.add_argument("--precision", choices=_PRECISIONS, help="default: fp32")
    hardware.add_argument("--fp16", action="store_true", help="the same as --precision fp16")

    search, defaults = parser.add_argument_group("search"), DecodeOptions()
    for name, (kind, description) in _SEARCH_FLAGS.items():
        default = getattr(defaults, name)
        shown = description if default is None else f"{description} (default: {default})"
        search.add_argument(flag(name), type=kind, default=default, metavar="N", help=shown)
    search.add_argument("--unnormalized", action="store_true", help="apply no length penalty")
    search.add_argument("--shortlist", metavar="FILE", help="from `depthplug shortlist`")


def add_draft_arguments(parser: argparse.ArgumentParser) -> None:
    draft = parser.add_argument_group("drafting, which needs --beam 1")
    draft.add_argument("--draft-depth", type=int, metavar="M", help="the exit that guesses tokens")
    draft.add_argument(
        "--draft-tokens", type=int, metavar="K", help=f"for each check (default: {Draft.tokens})"
    )


def decode_options(args: argparse.Namespace) -> dict[str, Any]:
    """The checked keyword arguments of `Translator.translate` that the flags hold."""
    options = {one.name: vars(args)[one.name] for one in fields(DecodeOptions) if one.name in args}
    policy = Policy.from_flags(DecodeOptions(**options))
    if options.get("policy_file") is not None:
        options["policy_file"] = policy  # It is read once, as it may be a pipe.
    return options


def load_model(args: argparse.Namespace) -> "Translator":
    combinations.check({"precision": args.precision, "fp16": args.fp16})
    translator = depthplug.load(
        args.checkpoint,
        **stock_options(args),
        device=args.device,
        precision="fp16" if args.fp16 else args.precision or "fp32",
        threads=args.threads,
    )
    return translator.for_pair()
