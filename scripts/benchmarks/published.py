"""A Hugging Face model's speed on real text, beside transformers and CTranslate2 at its best.

All get the same tokens, and each ends its outputs where it likes. They take turns, and each ratio
is the median over the rounds. Use an idle machine.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from statistics import median
from typing import Any

import torch
from ctranslate2.converters import TransformersConverter
from limits import least_seconds
from systems import AVX2, Batch, System, Worker, ctranslate2_variants
from timing import add_common_arguments, median_ratio, report

from depthplug.formats.folder import write_folder
from depthplug.formats.opening import read_model
from depthplug.text.lines import read_lines
from depthplug.translator.api import Translator
from depthplug.translator.loading import Stock, load_translator

_PAUSE = 0.25  # for idle threads to stop spinning


def seconds_a_token(worker: Worker, batches: list[Batch], beam: int) -> float:
    time.sleep(_PAUSE)
    answer = worker.run(batches, beam)
    return float(sum(answer["seconds"]) / sum(len(one) + 1 for one in answer["outputs"]))


def fastest(systems: list[System], batches: list[Batch], beam: int) -> System:
    def trial(system: System) -> float:
        worker = Worker(system)
        found = min(seconds_a_token(worker, batches, beam) for _ in range(2))
        worker.close()
        return found

    return min(systems, key=trial)


def least_a_token(
    plain: Translator, batches: list[Batch], outputs: Batch, beam: int, device: str
) -> float:
    """The roofline's seconds for these outputs in int8."""
    lengths, seconds = iter(len(one) + 1 for one in outputs), 0.0
    for batch in batches:
        own = list(islice(lengths, len(batch)))
        later = (beam * sum(one > step for one in own) for step in range(1, max(own)))
        seconds += least_seconds(
            plain.model.options.flags,
            (plain.encoder_layers, plain.decoder_layers),
            "int8",
            device,
            types=len(plain.model.decoder.dictionary),
            source_tokens=sum(map(len, batch)),
            rows=[len(batch), *later],
        )
    return seconds / sum(len(one) + 1 for one in outputs)


def rows(args: argparse.Namespace, scratch: Path) -> Iterator[dict[str, Any]]:
    stock = Stock(source_lang=args.source_lang, target_lang=args.target_lang)
    plain = load_translator(args.model, stock, device="cpu", packed=False).for_pair()
    folder, spell = str(read_model(args.model).path), plain.model.encoder.dictionary.symbols
    pieces = (one for line in read_lines(args.source) for one in plain.source_tokens(line))
    sources = sorted(([spell[token] for token in one] for one in pieces), key=len)
    write_folder(plain.model, plain.vocabulary, scratch, precision="int8")
    TransformersConverter(folder).convert(str(scratch / "peer"), quantization="int8")
    ours = System(
        library="depthplug",
        precision="int8",
        encoder_depth=plain.encoder_layers,
        decoder_depth=plain.decoder_layers,
        model=str(scratch),
        device=args.device,
        threads=torch.get_num_threads(),
        free=True,
    )
    peer = replace(ours, library="CTranslate2", model=str(scratch / "peer"))
    oracle = replace(ours, library="transformers", precision="fp32", model=folder)
    workers = {one: Worker(one) for one in ([ours] if args.no_transformers else [oracle, ours])}
    for size, beam in product(args.batch_sizes, args.beams):
        count = max(args.sentences // size, 1)  # Batches are spread over all lengths.
        starts = [(2 * place + 1) * len(sources) // (2 * count) for place in range(count)]
        batches = [sources[start : start + size] for start in starts]
        best = peer
        if not args.no_tuning:
            best = fastest(ctranslate2_variants(peer, size), batches[:2], beam)
        rivals = {best: Worker(best), **workers}
        rounds = [
            [seconds_a_token(one, batches, beam) for one in rivals.values()]
            for _ in range(args.rounds)
        ]
        rivals[best].close()
        times = dict(zip(rivals, map(list, zip(*rounds, strict=True)), strict=True))
        least = least_a_token(
            plain, batches, workers[ours].run(batches, beam)["outputs"], beam, args.device
        )
        for system, own in times.items():
            yield {
                "batch": size,
                "beam": beam,
                "system": system.name,
                "settings": " ".join(
                    [
                        *system.environment,
                        f"{system.replicas} x {system.threads // system.replicas} threads",
                    ]
                ),
                "tokens/s": round(1 / median(own)),
                "over transformers": median_ratio(times[oracle], own) if oracle in times else None,
                "over CTranslate2": median_ratio(times[best], own),
                "share of limit": None if system is oracle else round(least / median(own), 2),
            }
    for worker in workers.values():
        worker.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("model", help="a Hugging Face folder or hub name")
    parser.add_argument("--source", type=Path, required=True, help="raw text")
    parser.add_argument("-s", "--source-lang")
    parser.add_argument("-t", "--target-lang")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--sentences", type=int, default=6, help="in a round, or one whole batch")
    parser.add_argument("--no-tuning", action="store_true", help="keep CTranslate2's own settings")
    parser.add_argument("--no-transformers", action="store_true", help="it takes most of the time")
    parser.add_argument("--avx2", action="store_true", help="keep all to those instructions")
    args = parser.parse_args()
    os.environ.update(AVX2 if args.avx2 else {})
    with tempfile.TemporaryDirectory() as scratch:
        report(list(rows(args, Path(scratch))), args)


if __name__ == "__main__":
    main()
