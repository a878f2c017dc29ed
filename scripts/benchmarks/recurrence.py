"""What thoughts and loops cost in decoding, beside the plain decoder, with random weights.

Every system writes the same number of tokens. They take turns, and each ratio is the median over
the rounds. The work on the source, which is the same for all, is not timed.
 Use an idle machine.
"""

import argparse
import time
from functools import partial

import torch
from synthetic import add_size_arguments, random_model, random_sources
from timing import add_common_arguments, cache_bytes, ratios_in_turns, report, synchronize

import depthplug
from depthplug.kernels.packing import pack
from depthplug.nn.model import TranslationModel
from depthplug.search.beam import BeamSearch
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan

SETTINGS = (1, 1), (1, 4), (32, 1), (32, 4)  # batch size and beam
LRT = {"recurrence": "lrt", "thought_tokens": 2, "sample_thought_tokens": True}
OTHERS: dict[str, dict[str, object]] = {
    "PonderLM-2, 1 thought": {"recurrence": "ponder", "thought_tokens": 1},
    "2 loops": {"loops": 2},
}


def systems(args: argparse.Namespace) -> dict[str, TranslationModel]:
    def built(options: dict[str, object]) -> TranslationModel:
        model = random_model(args, **options)[0]
        model.set_precision(args.precision)
        pack(model.to(args.device).eval())
        return model

    lrt = built(LRT)
    return {
        "plain": built({}),
        **{f"LRT, k = {count}": lrt.with_thoughts(count) for count in range(3)},
        **{name: built(options) for name, options in OTHERS.items()},
    }


@torch.inference_mode()
def seconds(model: TranslationModel, batch: int, beam: int, args: argparse.Namespace) -> float:
    running = BeamSearch([Plan(model)], SearchOptions(beam=beam, min_len=args.length), batch)
    running.admit(random_sources(model, batch, args).to(args.device), [args.length] * batch)
    synchronize(args.device)
    started = time.perf_counter()
    while running.running:
        running.step()
        running.collect()
    synchronize(args.device)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    add_size_arguments(parser)
    parser.add_argument("--precision", default="fp32")
    args = parser.parse_args()
    depthplug.register()

    models = systems(args)
    rows = {
        name: {
            "system": name,
            "blocks": model.decoder.blocks_per_token,
            "cache bytes a token": cache_bytes(model.decoder),
        }
        for name, model in models.items()
    }
    for batch, beam in SETTINGS:
        timers = {name: partial(seconds, one, batch, beam, args) for name, one in models.items()}
        for name, ratio in ratios_in_turns(timers, args.rounds).items():
            rows[name][f"batch {batch}, beam {beam}"] = ratio
    report(list(rows.values()), args)


if __name__ == "__main__":
    main()
