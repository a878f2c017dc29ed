"""The flags that name a model, and the hardware that it runs on."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import depthplug
from depthplug.cli import text_flags
from depthplug.nn import combinations

if TYPE_CHECKING:
    from depthplug.translator.api import Translator

_PRECISIONS = "fp32", "fp16", "bf16", "int8"


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="a depthplug or stock transformer checkpoint")
    for side in "source", "target":
        parser.add_argument(
            f"-{side[0]}",
            f"--{side}-lang",
            help="of a multilingual model's pair, or of a stock checkpoint that does not tell it",
        )
    stock = parser.add_argument_group("stock checkpoints")
    stock.add_argument("--data", type=Path, help="the folder with dict.*.txt and the subword model")
    text_flags.add_steps(stock)


def stock_options(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `depthplug.load` that complete a stock checkpoint."""
    names = "data", "source_lang", "target_lang", "tokenizer", "lowercase"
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
    hardware.add_argument("--precision", choices=_PRECISIONS, help="default: fp32")
    hardware.add_argument("--fp16", action="store_true", help="the same as --precision fp16")


def load_model(args: argparse.Namespace) -> "Translator":
    combinations.check({"precision": args.precision, "fp16": args.fp16})
    translator = depthplug.load(
        args.checkpoint,
        **stock_options(args),
        tokenized=args.tokenized,
        device=args.device,
        precision="fp16" if args.fp16 else args.precision or "fp32",
        threads=args.threads,
    )
    return translator.for_pair()
