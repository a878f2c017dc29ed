"""Teach a trained model to decode with fewer layers, from source-language text alone."""

import argparse
import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError, check_between, flag
from depthplug.base.outputs import whole_folder
from depthplug.cli import forcing, grid, model_flags, text_flags
from depthplug.cli.parser import number_list
from depthplug.nn import combinations
from depthplug.text.languages import UNKNOWN_LANGUAGE

if TYPE_CHECKING:
    from depthplug.formats.checkpoint import Checkpoint
    from depthplug.nn.model_config import ModelConfig
    from depthplug.training.examples import Row
    from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

# The report of --minutes 0 must not take longer than the choice, so a large model gets fewer lines.
_FEWEST_LINES, _MOST_LINES, _LINES_BY_WEIGHTS = 24, 100, 4e9
_SHAPES = "exit_block_layers", "exit_block_ffn_dim"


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
        "--encoder-depth",
        type=number_list,
        metavar="N,...",
        help="the encoder depths to add (default, if no depth is named: five sixths of the layers)",
    )
    parser.add_argument(
        "--decoder-depth",
        type=number_list,
        metavar="M,...",
        help="the decoder depths to add (default: two thirds and half of the layers)",
    )
    parser.add_argument(
        "--exit-block-layers",
        type=int,
        metavar="N",
        help="how many of such a depth's layers are new; the rest are the model's (default: all)",
    )
    parser.add_argument(
        "--exit-block-ffn-dim",
        type=int,
        metavar="N",
        help="their feed-forward width, or 0 for the model's (default: half of that)",
    )
    model_flags.add_device(parser)
    text_flags.add_reading(parser)
    text_flags.add_tokenized(parser)


def _options(args: argparse.Namespace, had: "ModelConfig") -> "ModelConfig":
    """With the blocks that are to be trained. By default they are shaped like any that it has."""
    from depthplug.nn.blocks import FLAGS, NONE
    from depthplug.nn.presets import TRANSLATION, resolve

    if (layers := had.decoder_layers) == 1:
        raise DepthplugError("this model has one decoder layer, so there is no shallower depth")
    spared = [] if args.decoder_depth or had.encoder_layers == 1 else [5 * had.encoder_layers // 6]
    wanted = args.encoder_depth or spared, args.decoder_depth or [2 * layers // 3, layers // 2]
    values = had.flags
    if had.exit_blocks == NONE:
        values["exit_block_layers"] = max(had.encoder_layers, layers)
        values["exit_block_ffn_dim"] = (
            min(had.encoder_ffn_embed_dim, had.decoder_ffn_embed_dim) // 2
        )
    for (name, key), depths in zip(FLAGS.items(), wanted, strict=True):
        most = values[f"{name}_layers"] - 1
        for depth in (one for one in depths if not 0 < one <= most):
            raise DepthplugError(f"--{name}-depth {depth}: must be from 1 to {most}")
        values[key] = ",".join(map(str, sorted({*depths}))) or NONE
    given = {key: vars(args)[key] for key in _SHAPES if vars(args)[key] is not None}
    return resolve(TRANSLATION, values | given)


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
            **{"cells": ",".join(map(cell_name, cells)), "tokenized": self.args.tokenized},
        }
        grid.run_on(self.args.out, values | more)

    def skip_layers(self) -> None:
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
                skipping.write(original, steps, folder, self.precision)
            shown = steps[0], steps[len(steps) // 2], steps[-1]
            self.report(paths, [tuple(map(len, one)) for one in shown], latency_lines=0)
        for name, stack in original.model.stacks.items():
            depths = " or ".join(map(str, stack.depths))
            logger.info("%s now decodes with --%s-depth %s", args.out, name, depths)

    def train_blocks(self) -> None:
        from depthplug.training.retrofit import SHORTLIST, Retrofit

        args = self.args
        job = Retrofit(
            original=self.original,
            precision=self.precision,
            quick_precision=self.quick_precision,
            rows=self.rows,
            options=_options(args, self.original.model.options),
            seconds=60 * args.minutes,
            device=self.device,
            out=args.out,
        )
        with job.begun():
            self.report(job.run(), job.cells, shortlist=args.out / SHORTLIST, latency_lines=20)
            shutil.rmtree(job.work)
        _offer(args.out)


def _offer(out: Path) -> None:
    """Name the depths of the grid's frontier, from the slowest on."""
    from depthplug.evaluation.selection import cell_name, cell_of, fixed_rows

    rows = fixed_rows(json.loads((out / "grid/grid.json").read_bytes()))
    best = sorted((one for one in rows if one["pareto"]), key=lambda one: one["speedup"])
    names = ", ".join(dict.fromkeys(cell_name(cell_of(one)) for one in best))
    logger.info("%s is ready. The depths that nothing beats in both BLEU and time: %s", out, names)


def _skip_in_language_model(args: argparse.Namespace, checkpoint: "Checkpoint") -> None:
    from depthplug.formats.folder import stored_precision
    from depthplug.training.language_skipping import skip_layers

    forcing.check_monolingual(args)
    if args.minutes:
        raise DepthplugError("a language model can only skip layers, so pass --minutes 0")
    text_flags.check_columns(args, [args.text])
    lines = text_flags.reader(args, (UNKNOWN_LANGUAGE,) * 2).sources(args.text)
    with whole_folder(args.out) as folder:
        found = skip_layers(
            checkpoint, lines, args.device, folder, stored_precision(args.checkpoint)
        )
    for depth, perplexity in found.items():
        print(f"--decoder-depth {depth}: perplexity {perplexity:.2f} on held-out text")


def run(args: argparse.Namespace) -> None:
    from depthplug.formats.opening import read_model
    from depthplug.nn.presets import LM

    if args.minutes:
        check_between("minutes", args.minutes, 0.01, 1e6)
    names = () if args.minutes else ("encoder_depth", "decoder_depth", *_SHAPES)
    for name in (one for one in names if vars(args)[one] is not None):
        raise DepthplugError(
            f"{flag(name)} has no effect with --minutes 0, which finds its own depths"
        )
    if (checkpoint := read_model(args.checkpoint, args.revision)).architecture == LM:
        _skip_in_language_model(args, checkpoint)
        return
    del checkpoint  # The job needs the memory.
    (_Job.train_blocks if args.minutes else _Job.skip_layers)(_Job(args))
