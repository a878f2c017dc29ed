"""Teach a trained model to decode with fewer layers, from source-language text alone."""

import argparse
import logging
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError, check_at_least, check_between
from depthplug.cli import grid, model_flags, text_flags
from depthplug.cli.parser import number_list

if TYPE_CHECKING:
    from depthplug.nn.model import TranslationModel
    from depthplug.training.retrofit import Retrofit

logger = logging.getLogger(__name__)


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
        "--minutes", type=float, default=60, metavar="N", help="for all the work (default: 60)"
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
    model.check_whole("retrofit")
    if model.decoder.config.pairs:
        raise DepthplugError("a model of depth_multilingual_translation needs --criterion nxm_loss")
    if (layers := model.decoder.config.layers) == 1:
        raise DepthplugError("this model has one decoder layer, so there is no shallower depth")
    depths = sorted(set(given or (max(layers // 3, 1), layers // 2)))
    for depth in (one for one in depths if not 0 < one < layers):
        raise DepthplugError(f"--decoder-depth {depth}: must be from 1 to {layers - 1}")
    from depthplug.nn.presets import TRANSLATION, resolve

    resolve(TRANSLATION, {**model.options.flags, "exit_blocks": ",".join(map(str, depths))})
    return tuple(depths)


def _grid(job: "Retrofit", source: Path, target: Path) -> None:
    from depthplug.training.retrofit import SHORTLIST

    vocabulary, label = job.original.vocabulary, "held-out text"
    values = {
        **{"source": source, "reference": target, "out": job.out / "grid"},
        **{"source-lang": vocabulary.source_lang, "target-lang": vocabulary.target_lang},
        **{"precision": job.quick_precision, "shortlist": job.out / SHORTLIST},
        **{"device": job.device, "beam": 1, "latency-lines": 20},
        "encoder-depth": job.original.encoder_layers,
        "decoder-depth": ",".join(map(str, job.all_depths)),
        "label": label if len(job.rows[0]) > 1 else f"{label}, against the original's translations",
    }
    grid.run_on(job.out, values)


def run(args: argparse.Namespace) -> None:
    check_between("minutes", args.minutes, 0.01, 1e6)
    if args.exit_block_layers is not None:
        check_at_least("exit_block_layers", args.exit_block_layers, 1)
    from depthplug.formats.folder import stored_precision
    from depthplug.training.examples import sample
    from depthplug.training.retrofit import Retrofit
    from depthplug.translator.loading import usable_device

    device, original = usable_device(args.device), model_flags.load_plain(args, "cpu").for_pair()
    depths, config = _depths(args.depths, original.model), original.model.decoder.config
    original.codec.source_text.encode("")  # A subword model that is missing or wrong shows now.
    paths = list(dict.fromkeys(filter(None, [args.text, args.reference])))
    reader = text_flags.model_reader(args, original.vocabulary, *paths)
    rows = filter(None, reader.pairs(paths)) if args.reference else zip(reader.sources(args.text))
    job = Retrofit(
        original=original,
        precision=stored_precision(args.checkpoint),
        rows=sample(one[:2] for one in rows),
        depths=depths,
        block_layers=args.exit_block_layers or (config.block_layers if config.exit_blocks else 2),
        seconds=60 * args.minutes,
        device=device,
        out=args.out,
    )
    with job.begun():
        _grid(job, *job.run())
        shutil.rmtree(job.work)
    logger.info(
        "%s now decodes with --decoder-depth %s", args.out, " or ".join(map(str, job.all_depths))
    )
