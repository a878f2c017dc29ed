"""Tokens a second of Transformer base with random weights. It needs nothing but PyTorch.

On a GPU, each setting is also run without CUDA graphs. Use an idle machine.
"""

import argparse
import copy
import os
import time
from itertools import product
from statistics import median
from unittest.mock import patch

import torch
from synthetic import add_size_arguments, random_model, random_sources
from torch import Tensor

from depthplug.evaluation.machine import describe_machine
from depthplug.kernels import native
from depthplug.kernels.packing import pack
from depthplug.search.batch import search
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan


def tokens_per_second(plan: Plan, tokens: Tensor, beam: int, rounds: int) -> int:
    """Outputs reach the host as lists, so a GPU has finished. The first round warms up."""
    limit, seconds = tokens.size(1) - 1, []
    for _ in range(1 + rounds):
        started = time.perf_counter()
        search([plan], tokens, SearchOptions(beam=beam, min_len=limit), [limit] * len(tokens))
        seconds.append(time.perf_counter() - started)
    return round(tokens.numel() / median(seconds[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_size_arguments(parser)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    torch.manual_seed(1)
    device, (whole, _) = torch.device(args.device), random_model(args)
    print(describe_machine(device), end="\n\n")
    print(
        "| precision | cell | batch | beam | tokens/s | without graphs |\n|---|---|---|---|---|---|"
    )
    for precision in ("fp32", "fp16", "int8") if device.type == "cuda" else ("fp32", "int8"):
        model = copy.deepcopy(whole).to(device).eval()
        model.set_precision(precision)
        pack(model)
        for depth, batch, beam in product((6, 2), (1, 32), (1, 4)):
            work = Plan(model.at_depth(None, depth)), random_sources(model, batch, args).to(device)
            rates = [tokens_per_second(*work, beam, args.rounds), ""]
            if device.type == "cuda":
                with patch.dict(os.environ, {native.VARIABLE: "0"}):
                    rates[1] = tokens_per_second(*work, beam, args.rounds)
            print("|", " | ".join(map(str, [precision, f"6+{depth}", batch, beam, *rates])), "|")


if __name__ == "__main__":
    main()
