"""A Hugging Face model's speed on real text, beside transformers and CTranslate2 at its best.

All get the same sentences of all lengths, and each ends its outputs where it likes. Above a batch
size of 1 they get them at once, as from a file. They take turns, and each ratio is the median over
the rounds. Use an idle machine.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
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


def seconds_a_token(worker: Worker, texts: list[Batch], beam: int, size: int) -> float:
    time.sleep(_PAUSE)
    answer = worker.run(texts, beam, size)
    return float(sum(answer["seconds"]) / sum(len(one) + 1 for one in answer["outputs"]))


def at_its_best(peer: System, texts: list[Batch], beam: int, size: int) -> System:
    """With the back end that is fastest on a few sentences, and its best use of the threads."""

    def trial(system: System, texts: list[Batch]) -> float:
        worker = Worker(system)
        found = seconds_a_token(worker, texts, beam, size)
        worker.close()
        return found

    variants, few = ctranslate2_variants(peer, size), [texts[len(texts) // 2][:size]]
    plain = (one for one in variants if (one.threads, one.replicas) == (peer.threads, 1))
    back_end = min(plain, key=lambda one: trial(one, few)).environment
    return min((x for x in variants if x.environment == back_end), key=lambda x: trial(x, texts))


def least_a_token(
    plain: Translator, sources: Batch, outputs: Batch, beam: int, size: int, device: str
) -> float:
    """The roofline's seconds for these outputs in int8, if every batch were full."""
    tokens = sum(len(one) + 1 for one in outputs)
    seconds = least_seconds(
        plain.model.options.flags,
        (plain.encoder_layers, plain.decoder_layers),
        "int8",
        device,
        types=len(plain.model.decoder.dictionary),
        source_tokens=sum(map(len, sources)),
        rows=[size * beam] * (tokens // size),
    )
    return seconds / tokens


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
        count = max(args.sentences, args.batches * size)
        chosen = [sources[(2 * place + 1) * len(sources) // (2 * count)] for place in range(count)]
        texts = [chosen] if size > 1 else [[one] for one in chosen]
        best = peer if args.no_tuning else at_its_best(peer, texts, beam, size)
        rivals = {best: Worker(best), **workers}
        rounds = [
            [seconds_a_token(one, texts, beam, size) for one in rivals.values()]
            for _ in range(args.rounds)
        ]
        rivals[best].close()
        times = dict(zip(rivals, map(list, zip(*rounds, strict=True)), strict=True))
        outputs = workers[ours].run(texts, beam, size)["outputs"]
        least = least_a_token(plain, chosen, outputs, beam, size, args.device)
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
    parser.add_argument("--sentences", type=int, default=12, help="in a round, at least")
    parser.add_argument("--batches", type=int, default=6, help="in a round, at least")
    parser.add_argument("--no-tuning", action="store_true", help="keep CTranslate2's own settings")
    parser.add_argument("--no-transformers", action="store_true", help="it takes most of the time")
    parser.add_argument("--avx2", action="store_true", help="keep all to those instructions")
    args = parser.parse_args()
    os.environ.update(AVX2 if args.avx2 else {})
    with tempfile.TemporaryDirectory() as scratch:
        report(list(rows(args, Path(scratch))), args)


if __name__ == "__main__":
    main()
