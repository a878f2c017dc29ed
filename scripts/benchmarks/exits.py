"""The seconds that an exit policy saves: on its own model, and replayed at Transformer base.

Runs are interleaved. Use an idle machine.
"""

import argparse
import time
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from synthetic import add_size_arguments, random_model, random_sources
from timing import add_common_arguments, add_text_arguments, median_ratio, report, synchronize

import depthplug
from depthplug.evaluation.decoding import decode_in_turns, tally_of
from depthplug.kernels.packing import pack
from depthplug.nn.context import Source
from depthplug.nn.model import TranslationModel
from depthplug.search.batch import search
from depthplug.search.exit_rules import Drawn, ExitRule
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from depthplug.text.lines import read_lines

SETTINGS = (1, 1), (1, 4), (32, 4)  # batch size and beam


class Replay(Plan):
    """Draws each exit from those that a policy took."""

    def __init__(self, model: TranslationModel, exits: torch.Tensor) -> None:
        super().__init__(model, Policy(exit_policy="random"))
        self._exits = exits

    def rule(self, source: Source) -> ExitRule:
        def draw(count: int) -> torch.Tensor:
            return self._exits[torch.randint(len(self._exits), (count,))]

        return Drawn(int(self._exits.max()), draw)


def replay(
    model: TranslationModel, exits: list[int], batch: int, beam: int, args: argparse.Namespace
) -> float:
    """The speed over full depth, with outputs of equal length."""
    drawn = torch.tensor(exits, device=args.device).clamp(max=model.decoder.depth)
    tokens, length = random_sources(model, batch, args).to(args.device), args.length - 1
    seconds: dict[Plan, list[float]] = {Plan(model): [], Replay(model, drawn): []}
    for _ in range(1 + args.rounds):  # The first round warms up.
        for plan, taken in seconds.items():
            started = time.perf_counter()
            search([plan], tokens, SearchOptions(beam=beam, min_len=length), [length] * batch)
            synchronize(args.device)
            taken.append(time.perf_counter() - started)
    full, adaptive = seconds.values()
    return median_ratio(full[1:], adaptive[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    add_size_arguments(parser)
    add_text_arguments(parser)
    parser.add_argument("--policy-file", type=Path, required=True)
    parser.add_argument("--tokenized", action="store_true")
    parser.add_argument("--lines", type=int, default=1000, help="at most; a fifth at batch size 1")
    args = parser.parse_args()
    torch.manual_seed(1)
    translator = depthplug.load(args.checkpoint, device=args.device, tokenized=args.tokenized)
    lines = list(islice(read_lines(args.source), args.lines))
    policy, (base, _) = Policy.read(args.policy_file), random_model(args)
    policies = [Policy(), Policy(decoder_depth=policy.decoder_depth), policy]
    pack(base.to(args.device).eval())

    rows: list[dict[str, Any]] = []
    for batch, beam in SETTINGS:
        options = {"batch_size": batch, "beam": beam, "max_len_b": args.max_len_b}
        full, ceiling, ours = decode_in_turns(
            translator, policies, lines[:: 5 if batch == 1 else 1], options
        )
        exits = [depth for one in ours.translations for depth in one.exits]
        rows.append(
            {
                "batch": batch,
                "beam": beam,
                "average exit": round(tally_of(ours.translations).average_exit, 2),
                "speed": round(full.seconds / ours.seconds, 2),
                "speed of its ceiling": round(full.seconds / ceiling.seconds, 2),
                "replayed at base": replay(base, exits, batch, beam, args),
            }
        )
    report(rows, args)


if __name__ == "__main__":
    main()
