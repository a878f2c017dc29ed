"""What each language model of a recipe costs beside its first, with random weights.

Training takes the same batches through fairseq's trainer, and decoding is greedy. The models take
turns, and each ratio is the median over the rounds. Use an idle machine.
"""

import argparse
import logging
import time
from functools import partial
from statistics import median

import torch
from timing import cache_bytes, median_ratio, ratios_in_turns, report, synchronize
from training import add_training_arguments, build_trainer, training_rates

import depthplug
from depthplug.models.language_model import DepthLM
from depthplug.nn.cache import Places
from depthplug.recipes.recipe import read_recipe

BATCHES = 1, 32


@torch.inference_mode()
def generate(model: DepthLM, batch: int, length: int, device: str) -> None:
    decoder, tokens = (
        model.decoder,
        torch.full((batch, 1), model.decoder.start_symbol, device=device),
    )
    cache, places = decoder.new_cache(batch), Places(torch.zeros_like(tokens), 1, are_even=True)
    cache.reserve(length)
    for _ in range(length):
        tokens = decoder.classify(decoder.step(tokens, places, cache)).argmax(2)
        places.positions.add_(1)
        places.longest += 1


def seconds(model: DepthLM, batch: int, device: str) -> float:
    started = time.perf_counter()
    generate(model, batch, model.decoder.config.max_positions, device)
    synchronize(device)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", help="its name, or its file")
    add_training_arguments(parser)
    parser.add_argument("--scale", default="small")
    parser.add_argument("--runs", nargs="+", help="names or patterns (default: all)")
    args = parser.parse_args()
    depthplug.register()
    logging.disable(logging.INFO)

    recipe = read_recipe(args.recipe, args.scale)
    trainers = {
        name: build_trainer(" ".join(["--task", recipe.task, *recipe.runs[name].train]), args)
        for name in recipe.select(args.runs)
    }
    rates, rows = training_rates(trainers, args), {}
    for name, trainer in trainers.items():
        trainer.model.prepare_for_inference_()
        rows[name] = {
            "run": name,
            "training tokens/s": round(median(rates[name])),
            "training cost": median_ratio(next(iter(rates.values())), rates[name]),
            "cache bytes a token": cache_bytes(trainer.model.decoder),
        }
    for batch in BATCHES:
        timers = {k: partial(seconds, one.model, batch, args.device) for k, one in trainers.items()}
        for name, ratio in ratios_in_turns(timers, args.rounds).items():
            rows[name][f"decoding cost, batch {batch}"] = ratio
    report(list(rows.values()), args)


if __name__ == "__main__":
    main()
