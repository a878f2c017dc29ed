"""Draw the layers that each language pair selects, and the gradient's norm by layer."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import depthplug
from depthplug.cli import shared
from depthplug.corpus.lines import read_aligned, read_lines
from depthplug.errors import DepthplugError
from depthplug.outputs import write_text
from depthplug.vocabulary import Vocabulary

if TYPE_CHECKING:
    from depthplug.analysis.probes import Model
    from depthplug.analysis.teacher_forcing import Forced


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", type=Path, help="raw text, for the gradients")
    parser.add_argument("--reference", type=Path, help="its translation; a masked LM takes none")
    shared.add_encoding_argument(parser)
    shared.add_report_arguments(parser, "probe.json, posteriors.png and gradients.png")
    shared.add_checkpoint_arguments(parser)
    shared.add_device_argument(parser)


def _load(args: argparse.Namespace) -> tuple["Model", Vocabulary, "Iterator[Forced] | None"]:
    from depthplug.analysis.teacher_forcing import masked_batches, translation_batches
    from depthplug.loading import load_masked_lm
    from depthplug.models.architecture import MASKED_LM
    from depthplug.models.checkpoint import Checkpoint

    if (checkpoint := Checkpoint.read(args.checkpoint)).architecture == MASKED_LM:
        if args.reference:
            raise DepthplugError(f"--reference: {args.checkpoint} is a masked language model")
        model, vocabulary = load_masked_lm(checkpoint, args.device)
        if args.source is None:
            return model, vocabulary, None
        lines = read_lines(args.source, args.encoding)
        return model, vocabulary, masked_batches(model, vocabulary, checkpoint.task, lines)
    if bool(args.source) != bool(args.reference):
        raise DepthplugError("pass both --source and --reference, or neither")
    translator = depthplug.load(args.checkpoint, **shared.stock_options(args), device=args.device)
    if args.source is None:
        return translator.model, translator.vocabulary, None
    translator = translator.for_pair()
    pairs = read_aligned([args.source, args.reference], args.encoding)
    return translator.model, translator.vocabulary, translation_batches(translator, pairs)


def run(args: argparse.Namespace) -> None:
    shared.check_report_folder(args)
    depthplug.register()
    from depthplug.analysis import decoding, probe_plots, probes

    model, vocabulary, batches = _load(args)
    own = "-".join(dict.fromkeys([vocabulary.source_lang, vocabulary.target_lang]))
    report = {
        **decoding.report_head(model, args.label or (args.source or args.checkpoint).name),
        "pairs": vocabulary.pairs or [own],
        "gates": probes.posteriors(model),
    }
    if batches is not None:
        report.update(pair=own, **probes.gradient_norms(model, batches, f"--source {args.source}"))
        probe_plots.plot_gradients(report, args.out / "gradients.png")
    elif not report["gates"]:
        raise DepthplugError(f"{args.checkpoint} has no gates to draw: pass --source for gradients")
    if report["gates"]:
        probe_plots.plot_posteriors(report, args.out / "posteriors.png")
    write_text(args.out / "probe.json", json.dumps(report, indent=2) + "\n")
    for name, found in report["gates"].items():
        for pair, layers in zip(report["pairs"], found["selected"], strict=True):
            print(f"{pair} selects {len(layers)} {name} layers: {' '.join(map(str, layers))}")
    for name, norms in report.get("gradient_norms", {}).items():
        print(f"{name} gradient norm: {norms[0]:.3g} in layer 1, {norms[-1]:.3g} in {len(norms)}")
