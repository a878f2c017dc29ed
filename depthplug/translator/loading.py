"""From a model's file or folder to a `Translator`."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch

from depthplug.base.errors import DepthplugError, check_at_least, check_choice
from depthplug.base.user_dir import import_user_dir
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.data_folder import read_vocabulary
from depthplug.formats.folder import WEIGHTS, Export
from depthplug.formats.opening import is_hub_name, read_model
from depthplug.formats.releases import release_traits, release_vocabulary
from depthplug.nn.config import PRECISIONS
from depthplug.nn.model import LanguageModel, MaskedModel, TranslationModel
from depthplug.nn.model_config import LAYERDROPS
from depthplug.nn.presets import PRESETS
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.prompts import with_pair
from depthplug.text.vocabulary import Vocabulary
from depthplug.translator.api import Origin, Translator
from depthplug.translator.building import build_model

logger = logging.getLogger(__name__)

MONOLINGUAL: dict[str, tuple[type[LanguageModel | MaskedModel], str]] = {
    LanguageModel.kind: (LanguageModel, "depth_language_modeling"),
    MaskedModel.kind: (MaskedModel, "depth_masked_language_modeling"),
}
"""By architecture, the model and its task."""


class Stock(NamedTuple):
    """What a model may need beside its files, as `depthplug.load` describes it."""

    data: str | os.PathLike[str] | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    tokenizer: str | None = None
    lowercase: bool = False
    revision: str | None = None
    prompt: str | None = None
    user_dir: str | os.PathLike[str] | None = None


def load_translator(
    path: str | os.PathLike[str],
    stock: Stock,
    tokenized: bool = False,
    device: str | torch.device | None = None,
    precision: str | None = None,
    threads: int | None = None,
    *,
    packed: bool = True,
) -> Translator:
    """See `depthplug.load`. A model that is not `packed` has its parameters, in fp32."""
    check_choice("precision", precision or "fp32", PRECISIONS)
    device, (data, source_lang, target_lang, tokenizer, lowercase, *_) = (
        usable_device(device),
        stock,
    )
    if threads is not None:
        check_at_least("threads", threads, 1, most=1024)
        torch.set_num_threads(threads)
    if stock.user_dir is not None:
        import_user_dir(stock.user_dir)
        stock = stock._replace(user_dir=Path(stock.user_dir).absolute())
    version, checkpoint = _version(path), read_model(path, stock.revision)
    TranslationModel.check_kind(checkpoint.architecture, path)
    vocabulary = _vocabulary(checkpoint, data, source_lang, target_lang)
    if checkpoint.vocabulary is None and vocabulary.tags is not None:
        checkpoint = replace(checkpoint, traits=release_traits(checkpoint.options, vocabulary))
    vocabulary = vocabulary.with_steps(tokenizer, lowercase)
    vocabulary = with_pair(vocabulary, source_lang, target_lang, stock.prompt)
    if vocabulary.pipeline.tokenizer and vocabulary.source_lang == UNKNOWN_LANGUAGE:
        logger.warning("%s does not record its languages: pass -s and -t for Moses' rules", path)
    offered = vocabulary.offered_pairs
    pairs = vocabulary.matching_pairs(source_lang, target_lang, path) if offered else []
    own, defaults = "fp32", None
    if isinstance(checkpoint, Export):
        own, defaults = checkpoint.precision, checkpoint.defaults
    chosen = precision or own if packed else None
    model = build_model(TranslationModel, checkpoint, vocabulary, device, chosen)
    version = _version(checkpoint.path) if is_hub_name(path) else version
    reload = None if precision else _reloader(checkpoint, version, vocabulary, device)
    stock = stock._replace(data=data and Path(data).absolute())
    if is_hub_name(path):
        stock = stock._replace(revision=checkpoint.path.name)
    else:
        path = Path(path).absolute()
    reopen = partial(
        _reopened, checkpoint.path.absolute(), version, path, stock, device, precision, packed
    )
    origin = Origin(defaults, reload, reopen, _advice(checkpoint))
    translator = Translator(model, vocabulary, tokenized=tokenized, origin=origin)
    return translator.for_pair(source_lang, target_lang) if len(pairs) == 1 else translator


def _advice(checkpoint: Checkpoint) -> Callable[[], None] | None:
    """A stock model knows only its full depth, unless it had LayerDrop. This says so, once."""
    options = checkpoint.options.flags
    if checkpoint.architecture in PRESETS or any(options[one] for one in LAYERDROPS):
        return None
    message = (
        "%s was trained for full depth alone, and loses much without its top layers: "
        "`depthplug retrofit --minutes 0` finds the layers that it can best spare"
    )
    return cache(partial(logger.warning, message, checkpoint.path))


def _reopened(
    files: Path,
    version: object,
    path: str | os.PathLike[str],
    stock: Stock,
    device: torch.device,
    precision: str | None,
    packed: bool,
) -> Translator:
    if not is_hub_name(path) and _version(files) != version:
        raise DepthplugError(f"{path} has changed since the pickled translator was loaded")
    return load_translator(path, stock, False, device, precision, packed=packed)


def _version(path: str | os.PathLike[str]) -> tuple[int, ...] | None:
    file = Path(path, WEIGHTS) if os.path.isdir(path) else Path(path)
    return (file.stat().st_size, file.stat().st_mtime_ns) if os.path.isfile(file) else None


def _reloader(
    first: Checkpoint, version: object, vocabulary: Vocabulary, device: torch.device
) -> Callable[[str], TranslationModel]:
    path, traits = first.path.absolute(), first.traits  # Its weights are not kept.

    @cache
    def reload(precision: str) -> TranslationModel:
        if _version(path) != version:
            raise DepthplugError(
                f"the policy needs {path} in {precision}, but that has changed since it was loaded"
            )
        checkpoint = replace(read_model(path), traits=traits)
        return build_model(TranslationModel, checkpoint, vocabulary, device, precision)

    return reload


def load_monolingual(
    checkpoint: Checkpoint, device: str | None
) -> tuple[LanguageModel | MaskedModel, Vocabulary]:
    """Of one of the architectures in `MONOLINGUAL`."""
    kind, task = MONOLINGUAL[checkpoint.architecture]
    if checkpoint.vocabulary is None:
        raise DepthplugError(f"{checkpoint.path} carries no dictionary: train with --task {task}")
    model = build_model(kind, checkpoint, checkpoint.vocabulary, usable_device(device), None)
    return model, checkpoint.vocabulary


def _vocabulary(
    checkpoint: Checkpoint,
    data: str | os.PathLike[str] | None,
    source_lang: str | None,
    target_lang: str | None,
) -> Vocabulary:
    own = checkpoint.vocabulary
    pairs = () if own is None else own.offered_pairs
    if data is not None and checkpoint.path.is_dir():
        raise DepthplugError(f"--data has no effect, as {checkpoint.path} carries its dictionaries")
    if own is None and data and (released := release_vocabulary(checkpoint, Path(data))):
        return released
    named = zip(("-s", "-t"), (source_lang, target_lang), checkpoint.languages, strict=True)
    for option, lang, recorded in named:
        if lang and recorded and lang != recorded and not pairs:
            raise DepthplugError(f"{option} {lang}: {checkpoint.path} was trained with {recorded}")
    if data is None:
        if own is None:
            raise DepthplugError(
                f"{checkpoint.path} is a stock checkpoint and carries no dictionaries: "
                "pass --data with the folder of its dict.*.txt and its subword model"
            )
        return own
    if pairs:
        given = Vocabulary.read_multilingual(Path(data), pairs)
    else:
        given = read_vocabulary(checkpoint, Path(data), source_lang, target_lang)
    if own is None:
        return given
    given.check_same_symbols(own, data, checkpoint.path)
    return given if own.pipeline.subwords is None else own


def usable_device(name: str | torch.device | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()  # The meta device has no values to copy.
        return probe.device
    except (RuntimeError, AssertionError, ImportError) as error:
        present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise DepthplugError(
            f"--device {name} is not available: this machine has {', '.join(present)}"
        ) from error
