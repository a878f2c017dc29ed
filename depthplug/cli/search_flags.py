"""The flags that are options of `Translator.translate`."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from depthplug.base.errors import flag
from depthplug.search.exit_rules import POLICIES
from depthplug.search.options import DecodeOptions, Draft
from depthplug.search.policy import Policy

_SEARCH_FLAGS = {
    "beam": (int, "beam width"),
    "batch_size": (int, "sentences per batch; with 1, each line is answered as it arrives"),
    "lenpen": (float, "length penalty: above 1 favours longer outputs"),
    "unkpen": (float, "allow the unknown token, with this penalty (default: it is never chosen)"),
    "min_len": (int, "fewest output tokens"),
    "max_len_a": (float, "an output has at most A * its source's length + B tokens"),
    "max_len_b": (int, "B; without either flag the limit is 200, or twice a longer source"),
    "no_repeat_ngram_size": (int, "no n-gram of this size occurs twice; 0 is off"),
    "temperature": (float, "divides the logits"),
}
ALL_LAYERS = "default: all layers, or those that gates select"


def add_search(parser: argparse.ArgumentParser) -> None:
    search, defaults = parser.add_argument_group("search"), DecodeOptions()
    for name, (kind, description) in _SEARCH_FLAGS.items():
        default = getattr(defaults, name)
        shown = description if default is None else f"{description} (default: {default})"
        search.add_argument(
            flag(name),
            type=kind,
            default=default if name == "batch_size" else None,
            metavar="N",
            help=shown,
        )
    search.add_argument("--unnormalized", action="store_true", help="apply no length penalty")
    add_shortlist(search)


def add_shortlist(parser: argparse._ActionsContainer) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--shortlist", type=Path, metavar="FILE", help="from `depthplug shortlist`")
    either.add_argument(
        "--no-shortlist",
        dest="shortlist",
        action="store_const",
        const=False,
        help="leave out that of a policy file or an export",
    )


def add_thoughts(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--decode-thoughts", type=int, metavar="K", help="after each token (default: as trained)"
    )


def add_policy(parser: argparse.ArgumentParser) -> None:
    depth = parser.add_argument_group("depth")
    depth.add_argument("--encoder-depth", type=int, metavar="N", help=ALL_LAYERS)
    depth.add_argument(
        "--decoder-depth", type=int, metavar="M", help=f"or a policy's ceiling ({ALL_LAYERS})"
    )
    add_thoughts(depth)
    depth.add_argument(
        "--exit-policy", metavar="NAME", help=f"who chooses: {', '.join(POLICIES)} (default: fixed)"
    )
    depth.add_argument(
        "--exit-thresholds",
        metavar="T,...",
        help="one for all layers, or one for each below the top",
    )
    depth.add_argument(
        "--policy-file", type=Path, help="from `depthplug tune` or `selector`; flags overrule it"
    )
    depth.add_argument("--seed", type=int, help="of the random policy, or of sampling (default: 1)")


def add_draft(parser: argparse.ArgumentParser) -> None:
    draft = parser.add_argument_group("drafting, which needs --beam 1")
    draft.add_argument("--draft-depth", type=int, metavar="M", help="the exit that guesses tokens")
    draft.add_argument(
        "--draft-tokens", type=int, metavar="K", help=f"for each check (default: {Draft.tokens})"
    )


def add_sampling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sampling, as for back-translation").add_argument
    add("--sampling", action="store_const", const=True, help="draw each token, by --seed")
    add("--sampling-topk", type=int, metavar="K", help="among the K likeliest")
    add("--sampling-topp", type=float, metavar="P", help="among the likeliest that add up to P")


def add_glossary(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--glossary",
        type=Path,
        metavar="FILE",
        help="a term on each line, with a tab and its translation unless it stays as it is",
    )


def decode_options(args: argparse.Namespace) -> dict[str, Any]:
    """The checked keyword arguments of `Translator.translate` that the flags hold."""
    given = {one.name: vars(args).get(one.name) for one in fields(DecodeOptions)}
    options = {name: value for name, value in given.items() if value is not None}
    if options.get("policy_file") is not None:
        options["policy_file"] = Policy.from_flags(args)  # It is read once, as it may be a pipe.
    if options.get("shortlist"):
        options["shortlist"] = str(options["shortlist"])  # Reports record it.
    if options.get("sampling"):
        options.setdefault("beam", 1)
    has_own_beam = options.get("policy_file") or not args.checkpoint.is_file()
    if "beam" in options or not has_own_beam:
        DecodeOptions(**options).policy()  # The beam is known, so a mistake need not wait.
    return options
