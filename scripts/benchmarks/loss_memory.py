"""Peak memory of the many-exit cross-entropy, forward and backward, in fp32.

The figure is the growth of the peak, so it includes the exits' states and all gradients.
"""

import argparse
import resource
import sys

import torch
from timing import add_common_arguments, report

from depthplug.losses.cross_entropy import chunked_cross_entropy


def peak_bytes(device: str) -> int:
    if torch.device(device).type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    parser.add_argument("--exits", type=int, default=36)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--types", type=int, default=32_000)
    parser.add_argument("--width", type=int, default=512)
    args = parser.parse_args()

    before = peak_bytes(args.device)
    with torch.device(args.device):
        states = [torch.randn(args.tokens, args.width).requires_grad_() for _ in range(args.exits)]
        classifier = torch.randn(args.types, args.width).mul_(args.width**-0.5).requires_grad_()
        targets = torch.randint(args.types, (args.tokens,))
        weight = torch.tensor(1 / args.exits)
    chunked_cross_entropy(states, classifier, targets, weight, smoothing=0.1).total.backward()
    row = {
        "peak GB": round((peak_bytes(args.device) - before) / 1e9, 2),
        "all logits would take GB": round(4 * args.exits * args.tokens * args.types / 1e9, 2),
    }
    report([row], args)


if __name__ == "__main__":
    main()
