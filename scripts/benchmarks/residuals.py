"""What each residual design costs beside `pre`, in the tiny model with random weights.

Training takes the same batches through fairseq's trainer, and decoding writes the same number of
tokens. The designs take turns, and each ratio is the median over the rounds. Use an idle machine.
"""

import argparse
import logging
import time
from functools import partial
from typing import Any

import torch
from fairseq import utils
from fairseq.trainer import Trainer
from timing import median_ratio, ratios_in_turns, report, synchronize
from training import ORDINARY, OURS, add_training_arguments, build_trainer, training_rates

import depthplug
from depthplug.nn.residuals import RESIDUALS
from depthplug.search.batch import search
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan

SETTINGS = (1, 1), (32, 4)  # batch size and beam


def activation_megabytes(trainer: Trainer, sample: dict[str, Any]) -> float:
    """What the model's forward pass keeps for the backward pass, apart from the weights."""
    kept = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda one: one):
        trainer.model.train()(**utils.move_to_cuda(sample, trainer.device)["net_input"])
    for weight in trainer.model.parameters():
        kept.pop(weight.untyped_storage().data_ptr(), None)
    return sum(one.nbytes() for one in kept.values()) / 2**20


def decoding_seconds(model: Any, batch: int, beam: int, args: argparse.Namespace) -> float:
    tokens = torch.randint(
        4, len(model.encoder.dictionary), (batch, args.length), device=args.device
    )
    options, started = SearchOptions(beam=beam, min_len=args.length), time.perf_counter()
    for _ in range(max(4 // batch, 1)):
        search([Plan(model)], tokens, options, [args.length] * batch)
    synchronize(args.device)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_training_arguments(parser)
    parser.add_argument("--designs", nargs="+", choices=RESIDUALS, default=list(RESIDUALS))
    parser.add_argument("--length", type=int, default=16, help="tokens in and out, for decoding")
    parser.add_argument("--deep", type=int, default=24, help="layers, for the growth of memory")
    args = parser.parse_args()
    depthplug.register()
    logging.disable(logging.INFO)

    flags = {
        name: f"{OURS} --autocast auto {ORDINARY} --residual {name}"
        for name in ("pre", *args.designs)
    }
    trainers = {name: build_trainer(one, args) for name, one in flags.items()}
    rates = training_rates(trainers, args)
    sample = next(trainers["pre"].get_train_iterator(epoch=1).next_epoch_itr())
    deep, rows = f"--encoder-layers {args.deep} --decoder-layers {args.deep}", {}
    for name, trainer in trainers.items():
        rows[name] = {
            "design": name,
            "training tokens/s": round(sum(rates[name]) / len(rates[name])),
            "training cost": median_ratio(rates["pre"], rates[name]),
            "activations MB": round(activation_megabytes(trainer, sample)),
            "deep MB": round(
                activation_megabytes(build_trainer(f"{flags[name]} {deep}", args), sample)
            ),
        }
        trainer.model.prepare_for_inference_()
    for batch, beam in SETTINGS:
        timers = {
            name: partial(decoding_seconds, one.model, batch, beam, args)
            for name, one in trainers.items()
        }
        for name, ratio in ratios_in_turns(timers, args.rounds).items():
            rows[name][f"decoding cost, batch {batch}, beam {beam}"] = ratio
    report(list(rows.values()), args)


if __name__ == "__main__":
    main()
