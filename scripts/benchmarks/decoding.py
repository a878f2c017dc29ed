"""Decoding speed beside stock fairseq and CTranslate2. Use an idle machine.

All get the same weights, sources and threads, and must write the same number of tokens. They take
turns, and each ratio is the median over the rounds. Without --checkpoint, the model is Transformer
base with random weights.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy
import torch
from limits import least_seconds
from synthetic import add_size_arguments, random_model, random_shortlist, random_sources
from systems import AVX2, Batch, System, Worker, ctranslate2_variants, steps_for
from timing import add_common_arguments, median_ratio, report

from depthplug.base.progress import progress
from depthplug.formats.cells import plain_cell
from depthplug.formats.ctranslate2 import write_ctranslate2
from depthplug.formats.folder import write_folder
from depthplug.nn.config import PRECISIONS
from depthplug.text.lines import read_lines
from depthplug.translator.loading import Stock, load_translator

Setting = tuple[int, int]
"""The batch size and the beam."""


@dataclass
class Timings:
    """Of one system at one setting: each round's seconds for each batch, and the last answer."""

    rounds: list[list[float]] = field(default_factory=list)
    outputs: Batch = field(default_factory=list)
    peak: int = 0

    @property
    def totals(self) -> list[float]:
        return [sum(seconds) for seconds in self.rounds]


class Benchmark:
    """One model and its text, with the workers that are running."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.translator = load_translator(
            args.checkpoint, Stock(args.data), device="cpu", packed=False
        )
        self.options = self.translator.model.options.flags
        self.workers: dict[System, Worker] = {}
        self.gpu_bytes: dict[System, int] = {}
        spell = self.translator.model.encoder.dictionary.symbols
        pieces = (
            one for line in read_lines(args.source) for one in self.translator.source_tokens(line)
        )
        self.sources = sorted(([spell[token] for token in one[:-1]] for one in pieces), key=len)

    def batches(self, size: int) -> list[Batch]:
        """Batches of sentences that are alike in length, spread over all lengths."""
        whole = max(len(self.sources) // size, 1)
        count = min(self.args.batches or max(4 // size, 1), whole)
        starts = [(2 * place + 1) * whole // (2 * count) * size for place in range(count)]
        return [self.sources[start : start + size] for start in starts]

    def system(self, library: str, precision: str, depth: int) -> System:
        """Each gets the model in its own format, at its precision."""
        args, model = self.args, self.scratch / f"{library}-{precision}-{depth}"
        whole, vocabulary = self.translator.model, self.translator.vocabulary
        if not model.exists():
            model.mkdir()
            if library == "depthplug":
                write_folder(whole, vocabulary, model, (None, depth), precision)
            elif library == "CTranslate2":
                write_ctranslate2(
                    plain_cell(whole.at_depth(None, depth), vocabulary), model, precision
                )
            else:
                from depthplug.models.export import write_fairseq

                write_fairseq(plain_cell(whole.at_depth(None, depth), vocabulary), model)
        return System(
            library=library,
            precision=precision,
            encoder_depth=self.translator.encoder_layers,
            decoder_depth=depth,
            model=str(model),
            device=args.device,
            threads=torch.get_num_threads(),
        )

    def time(self, systems: list[System], setting: Setting, rounds: int) -> dict[System, Timings]:
        batches, beam = self.batches(setting[0]), setting[1]
        timings = {system: Timings() for system in systems}
        for system in timings:
            free = self._free_gpu_bytes()
            if system not in self.workers:
                self.workers[system] = Worker(system)
            self.workers[system].run(batches[-1:], beam)  # It warms up.
            taken = free - self._free_gpu_bytes()
            self.gpu_bytes[system] = self.gpu_bytes.get(system, 0) + taken
        for _ in range(rounds):
            for system, timing in timings.items():
                time.sleep(self.args.pause)
                answer = self.workers[system].run(batches, beam)
                timing.rounds.append(answer["seconds"])
                timing.outputs, timing.peak = answer["outputs"], answer["peak"]
        return timings

    def _free_gpu_bytes(self) -> int:
        """All three libraries keep what they free, so what they took is their peak."""
        return torch.cuda.mem_get_info(self.args.device)[0] if "cuda" in self.args.device else 0

    def close(self, keep: System | None = None) -> None:
        for system in set(self.workers) - {keep}:
            self.workers.pop(system).close()
            del self.gpu_bytes[system]

    def starts(self, precision: str) -> bool:
        """Whether CTranslate2 does. On a GPU it needs the cuBLAS of CUDA 12."""
        if "cuda" in self.args.device:
            try:
                Worker(self.system("CTranslate2", precision, 1)).close()
            except SystemExit as error:
                print(f"{error}, and is left out")
                return False
        return True

    def best_ctranslate2(self, precision: str, depth: int) -> dict[Setting, dict[str, Any]]:
        """For each setting, its fastest back end and use of the threads."""
        plain, best = self.system("CTranslate2", precision, depth), {}
        if self.args.device != "cpu" or self.args.no_tuning:
            return {setting: {} for setting in self.settings()}
        for setting in self.settings():
            systems = ctranslate2_variants(plain, setting[0])
            timings = self.time(systems, setting, rounds=3)
            winner = min(systems, key=lambda one: min(timings[one].totals))
            best[setting] = {
                key: vars(winner)[key] for key in ("environment", "threads", "replicas")
            }
        self.close()
        return best

    def settings(self) -> list[Setting]:
        return [(size, beam) for size in self.args.batch_sizes for beam in self.args.beams]

    def rows(self) -> Iterator[dict[str, Any]]:
        args, top = self.args, self.translator.decoder_layers
        of_ctranslate2 = [] if args.no_ctranslate2 else list(filter(self.starts, args.precisions))
        of_fairseq = [one for one in ("fp32", "fp16") if one in args.precisions] or ["fp32"]
        of_fairseq = [] if args.no_fairseq else of_fairseq
        tuned = {one: self.best_ctranslate2(one, top) for one in of_ctranslate2}
        stock = None if args.no_fairseq else self.system("fairseq", of_fairseq[0], top)
        depths = args.decoder_depths or sorted({top, min(2, top), 1})[::-1]
        for depth in progress(depths, "timing", "cells"):
            for setting in self.settings():
                peers = {
                    one: replace(self.system("CTranslate2", one, depth), **tuned[one][setting])
                    for one in of_ctranslate2
                }
                ours = [self.system("depthplug", one, depth) for one in args.precisions]
                if args.shortlist:
                    ours.append(replace(ours[-1], shortlist=str(args.shortlist)))
                systems = [self.system("fairseq", one, depth) for one in of_fairseq]
                systems += [*peers.values(), *ours]
                timings = self.time([*filter(None, [stock]), *systems], setting, args.rounds)
                for system in systems:
                    own = timings[system]
                    same = map(list.__eq__, own.outputs, timings[systems[0]].outputs)
                    # CTranslate2 cannot be made to end there, so its beams are ranked otherwise.
                    comparable = system.library != "CTranslate2" or setting[1] == 1
                    peer = peers.get(system.precision)
                    yield {
                        **self.describe(system, setting, own),
                        "over fairseq at full depth": stock
                        and median_ratio(timings[stock].totals, own.totals),
                        "over CTranslate2": peer and median_ratio(timings[peer].totals, own.totals),
                        "as fairseq": round(mean(same), 3) if stock and comparable else None,
                    }
                if not args.keep_workers:
                    self.close(keep=stock)  # So each setting has a peak of its own.

    def describe(self, system: System, setting: Setting, timing: Timings) -> dict[str, Any]:
        batches, seconds = self.batches(setting[0]), median(timing.totals)
        latency = 1000 * numpy.percentile(numpy.concatenate(timing.rounds), [50, 95])
        types = [self.classifier_types(system, batch) for batch in batches]
        least = sum(
            least_seconds(
                self.options,
                (system.encoder_depth, system.decoder_depth),
                system.precision,
                system.device,
                types=count,
                source_tokens=sum(len(one) + 1 for one in batch),
                rows=[len(batch)] + [len(batch) * setting[1]] * (steps_for(batch) - 1),
            )
            for batch, count in zip(batches, types, strict=True)
        )
        replicas = [f"{system.replicas} x {system.threads // system.replicas} threads"]
        return {
            "cell": f"{system.encoder_depth}+{system.decoder_depth}",
            "batch": setting[0],
            "beam": setting[1],
            "system": system.name,
            "settings": " ".join([*system.environment, *replicas]),
            "types": round(mean(types)),
            "tokens/s": round(sum(len(one) * steps_for(one) for one in batches) / seconds),
            "median ms": round(latency[0], 1),
            "p95 ms": round(latency[1], 1),
            "peak MB": timing.peak >> 20,
            "added MB": round((timing.peak - self.workers[system].imported) / 2**20, 1),
            **({"GPU MB": self.gpu_bytes[system] >> 20} if "cuda" in system.device else {}),
            **{f"{key} s": round(value, 2) for key, value in self.workers[system].start.items()},
            "share of limit": round(least / seconds, 2),
        }

    def classifier_types(self, system: System, batch: Batch) -> int:
        model = self.translator.model
        shortlist = self.translator.plan(shortlist=system.shortlist).shortlist
        if shortlist is None:
            return len(model.decoder.dictionary)
        tokens = self.translator.pad(
            [list(map(model.encoder.dictionary.index, one)) for one in batch]
        )
        return int(shortlist.allowed(tokens).any(dim=0).sum())


def write_random_inputs(args: argparse.Namespace, scratch: Path) -> None:
    """Sets the flags that name them."""
    model, vocabulary = random_model(args)
    args.checkpoint, args.source, args.shortlist = (scratch / x for x in ("base", "text", "list"))
    args.checkpoint.mkdir()
    write_folder(model, vocabulary, args.checkpoint)
    lines = random_sources(model, 1000, args)[:, :-1].tolist()
    args.source.write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
    random_shortlist(args.types).write(args.shortlist, vocabulary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    add_size_arguments(parser)
    parser.add_argument("--checkpoint", type=Path, help="a trained model, which needs --source")
    parser.add_argument("--data", type=Path, help="the data folder of a stock checkpoint")
    parser.add_argument("--source", type=Path, help="raw text")
    parser.add_argument("--shortlist", type=Path, help="for one more run of the last precision")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=["fp32", "int8"])
    parser.add_argument("--decoder-depths", type=int, nargs="+", help="default: all layers, 2, 1")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--batches", type=int, help="in a round; default: 1, or 4 sentences' worth")
    parser.add_argument("--no-tuning", action="store_true", help="keep CTranslate2's own settings")
    parser.add_argument("--no-ctranslate2", action="store_true", help="it need not be installed")
    parser.add_argument("--keep-workers", action="store_true", help="quicker, but peaks add up")
    parser.add_argument("--no-fairseq", action="store_true", help="it need not be installed then")
    parser.add_argument(
        "--avx2", action="store_true", help="keep all systems to those instructions"
    )
    parser.add_argument(
        "--pause", type=float, default=0.25, help="for idle threads to stop spinning"
    )
    args = parser.parse_args()
    if bool(args.checkpoint) != bool(args.source):
        parser.error("pass both --checkpoint and --source, or neither")
    torch.manual_seed(1)
    os.environ.update(AVX2 if args.avx2 else {})
    with tempfile.TemporaryDirectory() as scratch:
        if not args.checkpoint:
            write_random_inputs(args, Path(scratch))
        benchmark = Benchmark(args, Path(scratch))
        try:
            report(benchmark.rows(), args)
        finally:
            benchmark.close()


if __name__ == "__main__":
    main()
