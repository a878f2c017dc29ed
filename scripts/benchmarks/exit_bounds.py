"""How much an exit policy could gain over a fixed depth, and how much of that each one gets.

The figures are the loss in nats of the references under teacher forcing, with the whole encoder.
Thresholds are fitted to the same text, which favours the policies, so give it validation text.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from timing import add_common_arguments, report

import depthplug
from depthplug.evaluation.teacher_forcing import Forced, translation_batches
from depthplug.text.lines import read_lines
from depthplug.translator.api import Translator
from depthplug.tuning.screening import Array, ThresholdFit, exit_statistics, exits_under

AVERAGES = 1.5, 2, 3
PRICES = np.geomspace(0.0005, 3, 60)  # of a layer, in nats


@torch.inference_mode()
def expected_losses(translator: Translator, batches: list[Forced]) -> Array:
    """(tokens, exits), if each token were drawn from the top exit's prediction."""
    (encoder, decoder), parts = (translator.model.encoder, translator.model.decoder), []
    depths = list(range(1, decoder.depth + 1))
    for inputs, target, *_ in batches:
        exits = decoder.decode(inputs["prev_output_tokens"], encoder(inputs["src_tokens"]), depths)
        scores = [
            decoder.classify_at(states[target.ne(decoder.pad)], depth).float().log_softmax(dim=1)
            for depth, states in enumerate(exits, 1)
        ]
        top = scores[-1].exp()
        parts.append(torch.stack([-(top * one).sum(dim=1) for one in scores], dim=1))
    return torch.cat(parts).double().cpu().numpy()


def at_averages(losses: Array, choices: Iterable[np.ndarray]) -> dict[str, float]:
    """From some ways to choose (tokens,) exits. Those between them are mixtures."""
    places = np.arange(len(losses))
    points = sorted((one.mean() + 1, losses[places, one].mean()) for one in choices)
    averages, found = np.array(points).T
    return {f"exit {x}": round(float(np.interp(x, averages, found)), 3) for x in AVERAGES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser, rounds=False)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--source", type=Path, required=True)
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--tokenized", action="store_true")
    args = parser.parse_args()
    translator = depthplug.load(args.checkpoint, device=args.device, tokenized=args.tokenized)
    pairs = zip(read_lines(args.source), read_lines(args.reference), strict=True)
    batches = list(translation_batches(translator, pairs))
    statistics = exit_statistics(translator, batches, translator.encoder_layers)
    losses, top = statistics.losses, translator.decoder_layers
    fixed = [np.full(len(losses), one) for one in range(top)]
    ways: dict[str, list[np.ndarray]] = {"fixed depths": fixed}
    for name, probabilities in statistics.probabilities.items():
        fit = ThresholdFit(losses, probabilities)
        ways[name] = [exits_under(probabilities, fit.thresholds(one, top)) for one in PRICES]
    for name, known in (
        ("oracle of the top exit's prediction", expected_losses(translator, batches)),
        ("oracle of the reference", losses),
    ):
        ways[name] = [(known + one * np.arange(top)).argmin(axis=1) for one in PRICES]
    rows = [{"chosen by": name, **at_averages(losses, one)} for name, one in ways.items()]
    report([{**one, "top exit": round(losses[:, -1].mean(), 3)} for one in rows], args)


if __name__ == "__main__":
    main()
