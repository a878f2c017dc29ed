"""Teach a trained model to decode with fewer layers, from source-language text alone."""

import argparse
import logging
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError, check_at_least, check_between
from depthplug.base.outputs import whole_folder
from depthplug.cli import grid, model_flags, text_flags
from depthplug.cli.parser import number_list
from depthplug.nn import combinations

if TYPE_CHECKING:
    from depthplug.nn.model import TranslationModel
    from depthplug.training.examples import Row
    from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

# The report of --minutes 0 must not take longer than the choice, so a large model gets fewer lines.
_FEWEST_LINES, _MOST_LINES, _LINES_BY_WEIGHTS = 24, 100, 4e9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Full depth stays as it is. To resume a run, give the same command again."
    model_flags.add_checkpoint(parser)
    parser.add_argument(
        "--text", type=Path, required=True, help="raw source text, like that to be translated"
    )
    parser.add_argument(
        "--reference",
        type=Path,
        help="its translation, or the same file if that has both languages",
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder, for the model")
    parser.add_argument(
        "--minutes",
        type=float,
        default=60,
        metavar="N",
        help="for all the work; 0 trains nothing, and finds layers to skip (default: 60)",
    )
    parser.add_argument(
        "--decoder-depth",
        dest="depths",
        type=number_list,
        metavar="M,...",
        help="the depths to add, which share the time (default: a third and half of the layers)",
    )
    parser.add_argument(
        "--exit-block-layers",
        type=int,
        metavar="N",
        help="how many of such a depth's layers are new; the rest are the model's (default: 2)",
    )
    model_flags.add_device(parser)
    text_flags.add_reading(parser)


def _depths(given: list[int] | None, model: "TranslationModel") -> tuple[int, ...]:
    if (layers := model.decoder.config.layers) == 1:
        raise DepthplugError("this model has one decoder layer, so there is no shallower depth")
    depths = sorted(set(given or (max(layers // 3, 1), layers // 2)))
    for depth in (one for one in depths if not 0 < one < layers):
        raise DepthplugError(f"--decoder-depth {depth}: must be from 1 to {layers - 1}")
    from depthplug.nn.presets import TRANSLATION, resolve

    resolve(TRANSLATION, {**model.options.flags, "exit_blocks": ",".join(map(str, depths))})
    return tuple(depths)


def _check(args: argparse.Namespace, original: "Translator") -> None:
    model, defaults = original.model, original.defaults
    model.check_whole("retrofit")
    if model.decoder.config.pairs:
        raise DepthplugError("a model of depth_multilingual_translation needs --criterion nxm_loss")
    if defaults is not None and defaults.exit_policy != "fixed":
        raise DepthplugError(
            f"its default --exit-policy {defaults.exit_policy} would not run beside the new "
            "depths: retrofit the model that it was exported from"
        )
    model.check_combines({combinations.SKIPPING: not args.minutes})
    original.codec.source_text.encode("")  # A subword model that is missing or wrong shows now.


class _Job:
    """What both ways to retrofit need."""

    def __init__(self, args: argparse.Namespace) -> None:
        from depthplug.formats.folder import stored_precision
        from depthplug.training.examples import sample
        from depthplug.translator.loading import usable_device

        self.args, self.device = args, usable_device(args.device)
        self.original = model_flags.load_plain(args, "cpu").for_pair()
        _check(args, self.original)
        self.precision = stored_precision(args.checkpoint)
        self.quick_precision = "int8" if self.device.type == "cpu" else self.precision
        paths = list(dict.fromkeys(filter(None, [args.text, args.reference])))
        reader = text_flags.model_reader(args, self.original.vocabulary, *paths)
        rows = filter(None, reader.pairs(paths)) if args.reference else zip(reader.sources(*paths))
        self.rows: list[Row] = sample(one[:2] for one in rows)

    def report(
        self, paths: tuple[Path, Path], cells: list[tuple[int, ...]], **more: object
    ) -> None:
        from depthplug.evaluation.selection import cell_name

        vocabulary, label = self.original.vocabulary, "held-out text"
        label += ", against the original's translations" * (len(self.rows[0]) == 1)
        values = {
            **{"source": paths[0], "reference": paths[1], "out": self.args.out / "grid"},
            **{"source-lang": vocabulary.source_lang, "target-lang": vocabulary.target_lang},
            **{"precision": self.quick_precision, "device": self.device, "label": label},
            "cells": ",".join(map(cell_name, cells)),
        }
        grid.run_on(self.args.out, values | more)

    def skip_layers(self) -> None:
        from depthplug.formats.folder import write_folder
        from depthplug.training import examples, skipping

        args, original = self.args, self.original
        lines = int(_LINES_BY_WEIGHTS / original.model.size().inner_parameters)
        held_out, rows = examples.split(self.rows, min(max(lines, _FEWEST_LINES), _MOST_LINES))
        with tempfile.TemporaryDirectory() as scratch:
            with whole_folder(args.out) as folder:
                quick = model_flags.load_plain(args, str(self.device), self.quick_precision)
                steps = skipping.choose(quick := quick.for_pair(), rows)
                paths = examples.write_held_out(quick, held_out, Path(scratch))
                del quick
                skipping.adopt(model := original.model, steps)
                if len(original.vocabulary.offered_pairs) > 1 and not model.traits.default_pair:
                    model.traits = replace(model.traits, default_pair=original.pair)
                write_folder(
                    model,
                    original.vocabulary,
                    folder,
                    precision=self.precision,
                    defaults=original.defaults,
                )
            shown = steps[0], steps[len(steps) // 2], steps[-1]
            self.report(paths, [tuple(map(len, one)) for one in shown], latency_lines=0)
        for name, stack in model.stacks.items():
            depths = " or ".join(map(str, stack.depths))
            logger.info("%s now decodes with --%s-depth %s", args.out, name, depths)

    def train_blocks(self) -> None:
        from depthplug.training.retrofit import SHORTLIST, Retrofit

        args, config = self.args, self.original.model.decoder.config
        layers = args.exit_block_layers or (config.block_layers if config.exit_blocks else 2)
        job = Retrofit(
            original=self.original,
            precision=self.precision,
            quick_precision=self.quick_precision,
            rows=self.rows,
            depths=_depths(args.depths, self.original.model),
            block_layers=layers,
            seconds=60 * args.minutes,
            device=self.device,
            out=args.out,
        )
        cells: list[tuple[int, ...]] = [(self.original.encoder_layers, x) for x in job.all_depths]
        with job.begun():
            self.report(job.run(), cells, shortlist=args.out / SHORTLIST, latency_lines=20)
            shutil.rmtree(job.work)
        depths = " or ".join(map(str, job.all_depths))
        logger.info("%s now decodes with --decoder-depth %s", args.out, depths)


def run(args: argparse.Namespace) -> None:
    if args.exit_block_layers is not None:
        check_at_least("exit_block_layers", args.exit_block_layers, 1)
    if args.minutes:
        check_between("minutes", args.minutes, 0.01, 1e6)
        _Job(args).train_blocks()
    elif args.depths or args.exit_block_layers:
        name = "--decoder-depth" if args.depths else "--exit-block-layers"
        raise DepthplugError(f"{name} has no effect with --minutes 0, which finds its own depths")
    else:
        _Job(args).skip_layers()
