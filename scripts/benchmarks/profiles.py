"""Where a step of decoding and of training spends its time, beside stock fairseq.

On a GPU it counts the kernels of a step, and the share of the time in which one runs. On a CPU,
PyTorch's operations stand for them, and our C kernels are not seen.
"""

import argparse
import logging
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from decoding import Benchmark, write_random_inputs
from synthetic import add_size_arguments
from systems import LIBRARIES, steps_for
from timing import report, synchronize
from torch.profiler import ProfilerActivity, profile
from training import SYSTEMS, add_training_arguments, build_trainer, sized

import depthplug

_SHOWN = 8


def profiled(work: Callable[[], object], steps: int, device: str) -> dict[str, Any]:
    """The step is timed without the profiler, which slows the host."""
    for _ in range(3):  # The first two warm up.
        started = time.perf_counter()
        work()
        synchronize(device)
        seconds = time.perf_counter() - started
    is_gpu = "cuda" in device
    with profile(activities=[ProfilerActivity.CUDA if is_gpu else ProfilerActivity.CPU]) as found:
        work()
        synchronize(device)
    kernels = [
        one
        for one in found.events()
        if (one.device_type.name == "CUDA" if is_gpu else one.name.startswith("aten::"))
        and not one.is_user_annotation
    ]
    spent: Counter[str] = Counter()
    for one in kernels:
        spent[one.name[:60]] += one.time_range.elapsed_us() if is_gpu else one.self_cpu_time_total
    return {
        "ms a step": round(1000 * seconds / steps, 3),
        "kernels a step": round(len(kernels) / steps),
        "busy share": round(spent.total() / 1e6 / seconds, 2),
        "longest": "; ".join(
            f"{x / spent.total():.0%} {one}" for one, x in spent.most_common(_SHOWN)
        ),
    }


def decoding(args: argparse.Namespace, scratch: Path) -> Iterator[dict[str, Any]]:
    flags = argparse.Namespace(**{**vars(args), "data": None, "batches": 1})
    write_random_inputs(flags, scratch)
    benchmark = Benchmark(flags, scratch)
    for library in "depthplug", "fairseq":
        system = benchmark.system(library, args.precision, benchmark.translator.decoder_layers)
        translate = LIBRARIES[library](system)()
        for size, beam in product((1, 32), (1, 4)):
            (batch,) = benchmark.batches(size)
            work = partial(translate, batch, beam, steps := steps_for(batch), len(batch))
            name = f"{system.name}, batch {size}, beam {beam}"
            yield {"decoding or training": name, **profiled(work, steps, args.device)}


def training(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    args.flags += " --fp16 --fp16-init-scale 4" * (args.precision == "fp16")
    systems = {name: SYSTEMS[name] for name in ("stock fairseq", "sampled, 2 exits a token")}
    systems["the same with SOAP"] = f"{systems['sampled, 2 exits a token']} --optimizer soap"
    for name, flags in systems.items():
        trainer = build_trainer(f"{flags} {sized(args.width)}", args)
        samples = list(islice(trainer.get_train_iterator(epoch=1).next_epoch_itr(), args.steps))

        def work(trainer: Any = trainer, samples: list[Any] = samples) -> None:
            for sample in samples:
                trainer.train_step([sample])

        yield {"decoding or training": name, **profiled(work, len(samples), args.device)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_training_arguments(parser)
    add_size_arguments(parser)
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    parser.set_defaults(max_tokens=4096)
    args = parser.parse_args()
    depthplug.register()
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        report(
            (row for rows in (decoding(args, Path(scratch)), training(args)) for row in rows), args
        )


if __name__ == "__main__":
    main()
