"""Decoding speed beside stock fairseq: Transformer base, 32,000 types, fp32.

Both get the same random weights and sources, and must write the same number of tokens. Runs are
interleaved, and each ratio is the median over the rounds. Use an idle machine.
"""

import argparse
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerModel
from fairseq.sequence_generator import SequenceGenerator
from timing import add_common_arguments, median_ratio, report, synchronize

from depthplug.generators.sequence_generator import DepthSequenceGenerator
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.search.options import SearchOptions


def add_size_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--types", type=int, default=32_000)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--length", type=int, default=24, help="tokens in each source and output")


def build_models(args: Namespace) -> tuple[TransformerModel, DepthTransformerModel]:
    dictionary = Dictionary()
    for index in range(args.types - len(dictionary)):
        dictionary.add_symbol(str(index))
    task = Namespace(
        source_dictionary=dictionary, target_dictionary=dictionary, max_positions=lambda: None
    )
    config = Namespace(
        arch="transformer",
        encoder_embed_dim=args.width,
        encoder_ffn_embed_dim=4 * args.width,
        encoder_normalize_before=True,
        decoder_normalize_before=True,
        share_all_embeddings=True,
    )
    stock = TransformerModel.build_model(config, task).to(args.device)
    ours = DepthTransformerModel.build_model(config, task).to(args.device)
    ours.load_state_dict(stock.state_dict())
    stock.prepare_for_inference_(Namespace(generation=Namespace()))
    ours.prepare_for_inference_()
    return stock, ours


def random_sources(model: DepthTransformerModel, batch: int, args: Namespace) -> torch.Tensor:
    tokens = torch.randint(4, args.types, (batch, args.length), device=args.device)
    tokens[:, -1] = model.decoder.dictionary.eos()
    return tokens


def measure(
    stock: TransformerModel, ours: DepthTransformerModel, batch: int, beam: int, args: Namespace
) -> dict[str, Any]:
    length = args.length - 1  # before the end-of-sentence token
    options = SearchOptions(beam=beam, min_len=length)
    generators = {
        "fairseq": SequenceGenerator(
            [stock], stock.decoder.dictionary, beam_size=beam, min_len=length, max_len_b=length
        ),
        "6+6": DepthSequenceGenerator([ours], options, max_len_b=length),
        "6+2": DepthSequenceGenerator([ours.at_depth(6, 2)], options, max_len_b=length),
    }
    tokens = random_sources(ours, batch, args)
    lengths = tokens.new_full((batch,), args.length)
    sample = {"net_input": {"src_tokens": tokens, "src_lengths": lengths}}
    runs: dict[str, Callable[[], Any]] = {
        name: partial(generator.generate, None, sample) for name, generator in generators.items()
    }
    outputs = {name: [best[0]["tokens"].tolist() for best in run()] for name, run in runs.items()}

    rates: dict[str, list[float]] = {name: [] for name in runs}
    repeats = max(4 // batch, 1)
    for _ in range(args.rounds):
        for name, run in runs.items():
            started = time.perf_counter()
            for _ in range(repeats):
                run()
            synchronize(args.device)
            written = repeats * sum(map(len, outputs[name]))
            rates[name].append(written / (time.perf_counter() - started))
    return {
        "batch": batch,
        "beam": beam,
        **{f"{name} tokens/s": round(median(values)) for name, values in rates.items()},
        "6+6 / fairseq": median_ratio(rates["6+6"], rates["fairseq"]),
        "6+2 / 6+6": median_ratio(rates["6+2"], rates["6+6"]),
        "same output": outputs["6+6"] == outputs["fairseq"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    add_size_arguments(parser)
    args = parser.parse_args()
    torch.manual_seed(1)
    stock, ours = build_models(args)
    report([measure(stock, ours, batch, beam, args) for batch in (1, 32) for beam in (1, 4)], args)


if __name__ == "__main__":
    main()
