"""The cost of a training token beside stock fairseq, by default for the tiny model.

Every system takes the same batches through fairseq's own trainer, optimiser included, in fp32 and
then in bf16 or int16 if the hardware has it. Stock fairseq has no int16, and stays in fp32 there.
Runs are interleaved, and each ratio is the median over the rounds. Use an idle machine.
"""

import argparse
import logging
import time
from itertools import islice
from pathlib import Path
from statistics import median

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer
from timing import add_common_arguments, median_ratio, report, synchronize

import depthplug
from depthplug.kernels.training.products import has_fast_integers
from depthplug.nn.model_config import STACKS
from depthplug.nn.precision import has_fast_bf16

STOCK = (
    "--task translation --arch transformer --share-all-embeddings "
    "--encoder-normalize-before --decoder-normalize-before"
)
OURS = "--task depth_translation --arch depth_transformer_tiny"
ORDINARY = "--criterion label_smoothed_cross_entropy"
SAMPLED = f"{OURS} --criterion nxm_loss --nxm-mode sampled"
SYSTEMS = {
    "stock fairseq": f"{STOCK} {ORDINARY}",
    "fixed depth": f"{OURS} {ORDINARY}",
    "sampled": SAMPLED,
    "sampled, 2 exits a token": f"{SAMPLED} --nxm-exits-per-token 2",
    "sampled, 1 exit a token": f"{SAMPLED} --nxm-exits-per-token 1",
    "sampled, 2 passes of 3 exits": f"{SAMPLED} --nxm-passes 2 --nxm-exits-per-token 3",
    "exact": f"{OURS} --criterion nxm_loss --nxm-mode exact",
}


def sized(width: int) -> str:
    """The flags of the tiny model at 128, and of Transformer base at 512."""
    sizes = {"embed-dim": width, "ffn-embed-dim": 4 * width, "attention-heads": max(width // 64, 4)}
    return " ".join(f"--{x}-{name} {one}" for x in STACKS for name, one in sizes.items())


def build_trainer(flags: str, args: argparse.Namespace) -> Trainer:
    shared = "--label-smoothing 0.1 --optimizer adam --lr 1e-4 --distributed-world-size 1"
    argv = [str(args.data), *f"{shared} {flags} {args.flags}".split(), "--num-workers", "0"]
    argv += ["--max-tokens", str(args.max_tokens), *["--cpu"] * (args.device == "cpu")]
    parsed = options.parse_args_and_arch(options.get_training_parser(), argv)
    cfg = convert_namespace_to_omegaconf(parsed)
    task = tasks.setup_task(cfg.task)
    return Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))


def in_bf16(flags: str, args: argparse.Namespace) -> Trainer:
    """Stock fairseq has no flag for this, so its criterion is wrapped as --autocast wraps ours."""
    if flags.startswith(OURS):
        return build_trainer(f"{flags} --autocast bf16", args)
    trainer, narrow = build_trainer(flags, args), torch.autocast(args.device, torch.bfloat16)
    trainer.criterion.forward = narrow(trainer.criterion.forward)
    return trainer


def in_int16(flags: str, args: argparse.Namespace) -> Trainer:
    return build_trainer(f"{flags} --autocast auto" if flags.startswith(OURS) else flags, args)


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser)
    parser.add_argument("data", type=Path, help="binarised data with one dictionary")
    parser.add_argument("--max-tokens", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=3, help="updates in each round")
    parser.add_argument("--flags", default="", help="for all systems, as --flags='--fp16'")


def training_rates(
    trainers: dict[str, Trainer], args: argparse.Namespace
) -> dict[str, list[float]]:
    """Each one's target tokens a second, in each round."""
    batches = next(iter(trainers.values())).get_train_iterator(epoch=1).next_epoch_itr()
    rates: dict[str, list[float]] = {name: [] for name in trainers}
    for steps in [
        1 if args.device == "cpu" else args.steps,
        *[args.steps] * args.rounds,
    ]:  # The first round warms up.
        samples = list(islice(batches, steps))
        for name, trainer in trainers.items():
            started = time.perf_counter()
            for sample in samples:
                trainer.train_step([sample])
            synchronize(args.device)
            tokens = sum(sample["ntokens"] for sample in samples)
            rates[name].append(tokens / (time.perf_counter() - started))
    return {name: values[1:] for name, values in rates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_training_arguments(parser)
    parser.add_argument("--fp16", action="store_true", help="in place of fp32 and bf16")
    parser.add_argument("--width", type=int, default=128)
    args = parser.parse_args()
    depthplug.register()
    logging.disable(logging.INFO)
    builders, device = {"fp32": build_trainer}, torch.device(args.device)
    args.flags += " --fp16 --fp16-init-scale 4" * args.fp16  # An overflow would skip an update.
    if "--fp16" in args.flags:
        builders = {"fp16": build_trainer}
    elif has_fast_bf16(device):
        builders["bf16"] = in_bf16
    elif has_fast_integers(device):
        builders["int16"] = in_int16
    rows = []
    for precision, build in builders.items():
        trainers = {name: build(f"{x} {sized(args.width)}", args) for name, x in SYSTEMS.items()}
        rates = training_rates(trainers, args)
        rows += [
            {
                "precision": precision,
                "system": name,
                "target tokens/s": round(median(values)),
                "over stock": median_ratio(values, rates["stock fairseq"]),
            }
            for name, values in rates.items()
        ]
    report(rows, args)


if __name__ == "__main__":
    main()
