"""The flags that name a model, and the hardware that it runs on."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import depthplug
from depthplug.cli import text_flags
from depthplug.cli.parser import MayBeEmpty
from depthplug.nn import combinations
from depthplug.nn.config import PRECISIONS
from depthplug.search.policy import Policy

if TYPE_CHECKING:
    from depthplug.translator.api import Translator


def add_user_dir(parser: argparse.ArgumentParser) -> None:
    """`main` imports it, before the command runs."""
    parser.add_argument(
        "--user-dir",
        type=Path,
        metavar="DIR",
        help="your own designs, policies or metrics",
    )


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint",
        type=Path,
        help="a checkpoint, an exported folder, or a Hugging Face folder or hub name",
    )
    for side in "source", "target":
        parser.add_argument(
            f"-{side[0]}",
            f"--{side}-lang",
            help="of a multilingual model's pair, or of a stock checkpoint that does not tell it",
        )
    add_user_dir(parser)
    published = parser.add_argument_group("published models")
    published.add_argument("--revision", metavar="REV", help="a branch, tag or commit on the hub")
    published.add_argument(
        "--prompt",
        metavar="TEXT",
        action=MayBeEmpty,
        help="the words to put before each sentence, as T5 needs",
    )
    stock = parser.add_argument_group("stock checkpoints")
    stock.add_argument("--data", type=Path, help="the folder with dict.*.txt and the subword model")
    text_flags.add_steps(stock)


def stock_options(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `depthplug.load` that complete a stock or a published model."""
    names = "data", "source_lang", "target_lang", "tokenizer", "lowercase", "revision", "prompt"
    return {name: vars(args)[name] for name in names}


def add_device(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: the GPU, if any)")


def add_model(parser: argparse.ArgumentParser) -> None:
    """The arguments of `depthplug.load`."""
    text_flags.add_tokenized(parser)
    add_checkpoint(parser)
    hardware = parser.add_argument_group("hardware")
    add_device(hardware)
    hardware.add_argument("--threads", type=int, help="CPU threads (default: PyTorch's choice)")
    hardware.add_argument(
        "--precision", choices=PRECISIONS, help="default: a policy file's, an export's, or fp32"
    )
    hardware.add_argument("--fp16", action="store_true", help="the same as --precision fp16")


def precision(args: argparse.Namespace) -> str | None:
    """That which the flags ask for."""
    combinations.check({"precision": args.precision, "fp16": args.fp16})
    return "fp16" if args.fp16 else args.precision


def load_plain(
    args: argparse.Namespace, device: str | None, precision: str | None = None
) -> "Translator":
    """With its parameters, and without the kernels of decoding unless it gets a `precision`."""
    from depthplug.translator.loading import Stock, load_translator

    stock, tokenized = Stock(**stock_options(args)), vars(args).get("tokenized", False)
    packed = precision is not None
    return load_translator(args.checkpoint, stock, tokenized, device, precision, packed=packed)


def load_model(args: argparse.Namespace, policy: Policy | None = None) -> "Translator":
    """For one language pair."""
    return load_all_pairs(args, policy).for_pair()


def load_all_pairs(args: argparse.Namespace, policy: Policy | None = None) -> "Translator":
    """In the precision of the flags, or else of the `policy`."""
    return depthplug.load(
        args.checkpoint,
        **stock_options(args),
        tokenized=args.tokenized,
        device=args.device,
        precision=precision(args) or (policy.precision if policy else None),
        threads=args.threads,
    )
