"""depthplug's own format: a folder with all that decoding needs, and nothing that can run."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from zlib_ng.zlib_ng import crc32

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_json
from depthplug.base.records import stored_record
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.checksums import check_not_pointer, checksum
from depthplug.kernels.matrices import Matrix, Panels, let_go
from depthplug.kernels.packing import matrices
from depthplug.nn.embeddings import SinusoidalPositions
from depthplug.nn.model import LanguageModel, TranslationModel
from depthplug.nn.model_config import ModelConfig, Options
from depthplug.nn.precision import precision_dtype
from depthplug.nn.presets import LM, TRANSLATION
from depthplug.nn.traits import Traits
from depthplug.search.policy import Policy
from depthplug.text.pipeline import PIPELINE_FILE
from depthplug.text.tags import read_tags, tags_record
from depthplug.text.vocabulary import Vocabulary

FORMAT_VERSION = 1
RECORD, WEIGHTS, DEFAULTS = "model.json", "model.safetensors", "policy.json"


@dataclass(frozen=True, kw_only=True)
class Export(Checkpoint):
    """Its matrices are `Panels`.

    Attributes:
        ceilings: each stack's greatest depth.
        absent: how the names of the weights start that those leave out.
        sinusoids: the tables of positions by their shape.
    """

    precision: str
    ceilings: tuple[int, ...]
    absent: tuple[str, ...]
    sinusoids: dict[torch.Size, Tensor]
    defaults: Policy | None


def read_folder(folder: Path) -> Export:
    if not (folder / RECORD).is_file():
        raise DepthplugError(
            f"{folder} is a folder without a {RECORD} or a config.json: name a checkpoint file, "
            "a folder of `depthplug export --format depthplug`, or a Hugging Face folder"
        )
    with stored_record(folder / RECORD, FORMAT_VERSION) as record:
        (source, target), pairs, tags = record["languages"], tuple(record["pairs"]), record["tags"]
        tags, traits = tags and read_tags(tags), Traits.of_record(record)
        options, ceilings = ModelConfig(**record["options"]), tuple(record["depths"])
        architecture, task = (
            (TRANSLATION, {}) if "task" not in record else (LM, dict(record["task"]))
        )
        stacks = [options.encoder_layers] * (architecture != LM) + [options.decoder_layers]
        precision, absent, checksums = record["precision"], record["absent"], record["checksums"]
        shapes = {name: (rows, columns) for name, (rows, columns) in record["matrices"].items()}
        precision_dtype(precision)
        if not all(0 < one <= most for one, most in zip(ceilings, stacks, strict=True)):
            raise ValueError("its depths are not those of its layers")
        for name, routes in traits.routes.items():
            layers = range(1, options.flags[f"{name}_layers"] + 1)
            if not all(one and list(one) == [x for x in layers if x in one] for one in routes):
                raise ValueError("its routes are not those of its layers")
        for name, expected in checksums.items():
            if not (folder / name).is_file():
                raise DepthplugError(f"it needs {name}, which is missing")
            check_not_pointer(folder / name)
            if _checksum(folder / name) != expected:
                raise DepthplugError(f"{name} is cut off or damaged, as it fails its checksum")
        try:
            weights: dict[str, Any] = {k: _owned(x) for k, x in load_file(folder / WEIGHTS).items()}
        except SafetensorError as error:
            raise DepthplugError(f"{WEIGHTS} is damaged ({error})") from error
        del weights["filling"]
        tables = [weights.pop(name) for name in list(weights) if name.startswith("sinusoids.")]
        for name, shape in shapes.items():
            weights[name] = Panels(
                weights.pop(f"weights.{name}"), weights.pop(f"{name}.scales", None), shape
            )
        text_checksums = dict(record.get("text_checksums", {}))
    if not (folder / PIPELINE_FILE).is_file():
        raise DepthplugError(f"{folder} needs {PIPELINE_FILE}, which is missing")
    vocabulary = replace(Vocabulary.read(folder, source, target), pairs=pairs, tags=tags)
    for name, found in vocabulary.checksums().items():
        if text_checksums.get(name, found) != found:
            raise DepthplugError(f"{folder}: {name} is not the one that it was exported with")
    return Export(
        *(folder, options, weights, vocabulary, (source, target), None, architecture, task),
        traits=traits,
        precision=precision,
        ceilings=ceilings,
        absent=tuple(absent),
        sinusoids={one.shape: one for one in tables},
        defaults=Policy.read(folder / DEFAULTS) if (folder / DEFAULTS).is_file() else None,
    )


def _owned(mapped: Tensor) -> Tensor:
    """A copy, since the file may be overwritten while the model is in use."""
    copy = mapped.clone()
    let_go(mapped)
    return copy


def stored_precision(path: Path) -> str:
    """That of an exported folder's weights. Any other model counts as fp32."""
    if not (path / RECORD).is_file():
        return "fp32"
    with stored_record(path / RECORD, FORMAT_VERSION) as record:
        return str(record["precision"])


def write_folder(
    model: TranslationModel | LanguageModel,
    vocabulary: Vocabulary,
    folder: Path,
    depths: tuple[int | None, int | None] = (None, None),
    precision: str = "fp32",
    defaults: Policy | None = None,
    task: Options | None = None,
) -> None:
    """Of a model on the CPU that is not packed, with the layers that `depths` reach.

    Args:
        task: of a language model, the flags by which its text is cut into samples.
    """
    stacks = zip(depths, model.parts, strict=True)
    ceilings = [depth or one.ceiling for depth, one in stacks if one is not None]
    absent, dtype = tuple(_unreached(model, ceilings)), precision_dtype(precision)
    tensors: dict[str, Tensor] = {}
    shapes, in_panels = {}, matrices(model)
    for name, parameter in model.named_parameters():
        if name.startswith(absent):
            continue
        if parameter not in in_panels:  # These are few, and rounded gates could select others.
            tensors[name] = parameter.detach().float().clone()
            continue
        matrix = Matrix(parameter.detach().to(dtype))
        panels = Panels.of(matrix.rounded() if precision == "int8" else matrix)
        tensors[f"weights.{name}"], shapes[name] = panels.values, panels.shape
        if panels.scales is not None:
            tensors[f"{name}.scales"] = panels.scales
    for module in model.modules():
        if isinstance(module, SinusoidalPositions):
            tensors["sinusoids.{}x{}".format(*module.table.shape)] = module.table
    _save(tensors, folder / WEIGHTS)
    vocabulary.write(folder)
    if defaults is not None:
        defaults.write(folder / DEFAULTS, {})
    record = {
        "format_version": FORMAT_VERSION,
        "languages": [vocabulary.source_lang, vocabulary.target_lang],
        "precision": precision,
        "depths": ceilings,
        "pairs": vocabulary.pairs,
        "tags": vocabulary.tags and tags_record(vocabulary.tags),
        **model.traits.record(),
        **({} if task is None else {"task": task}),
        "options": model.options.flags,
        "checksums": {WEIGHTS: _checksum(folder / WEIGHTS)},
        "text_checksums": vocabulary.checksums(),
        "absent": absent,
        "matrices": shapes,
    }
    write_json(folder / RECORD, record)
    shutil.copymode(folder / RECORD, folder / WEIGHTS)  # safetensors lets only its owner read.


def _unreached(model: TranslationModel | LanguageModel, ceilings: list[int]) -> Iterator[str]:
    """With gates, each language pair has a route of its own."""
    for (name, stack), depth in zip(model.stacks.items(), ceilings, strict=True):
        pairs = range(len(stack.config.pairs) or 1)
        depths = [depth, *(one for one in stack.config.exit_blocks if one < depth)]
        used = {x.index for pair in pairs for m in depths for x in stack.view(m, pair).route}
        used |= {x for m, route in stack.routes.items() if m <= depth for x in route}
        yield from (f"{name}.blocks.{one}." for one in stack.config.exit_blocks if one > depth)
        for index in () if stack.config.shared_layers else range(stack.config.layers):
            if index not in used:
                yield f"{name}.layers.{index}."
    for index in range(ceilings[-1], len(model.decoder.exit_projections)):
        yield f"decoder.exit_projections.{index}."


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    """The format has a tensor "filling", of any length."""
    try:
        save_file({**tensors, "filling": torch.zeros(0)}, path)
    except SafetensorError as error:
        if found := re.search(r"(?:os error|code:) (\d+)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from error
        raise


def _checksum(path: Path) -> int:
    with path.open("rb") as file:
        return checksum(file, path.stat().st_size, crc32)
