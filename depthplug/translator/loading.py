"""From a checkpoint file, and for a stock one its data folder, to a `Translator` or a model."""

import logging
import os
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from depthplug.base.errors import DepthplugError, check_at_least, check_choice
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.data_folder import read_vocabulary
from depthplug.formats.fairseq_tasks import MULTILINGUAL, read_multilingual, task_name
from depthplug.formats.weights import fitting_weights
from depthplug.kernels.packing import pack
from depthplug.nn.model import LanguageModel, MaskedModel, Model, TranslationModel
from depthplug.nn.precision import PRECISIONS
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.vocabulary import Vocabulary
from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

ModelT = TypeVar("ModelT", bound=Model)
MONOLINGUAL: dict[str, tuple[type[LanguageModel | MaskedModel], str]] = {
    LanguageModel.kind: (LanguageModel, "depth_language_modeling"),
    MaskedModel.kind: (MaskedModel, "depth_masked_language_modeling"),
}
"""By architecture, the model and its task."""


class Stock(NamedTuple):
    """What completes a stock checkpoint, as `depthplug.load` describes it."""

    data: str | os.PathLike[str] | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    tokenizer: str | None = None
    lowercase: bool = False


class _Uninitialised(TorchFunctionMode):
    """Draws no random weights, which would take a second and move the caller's seed."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", None) in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


def load_translator(
    path: str | os.PathLike[str],
    stock: Stock,
    tokenized: bool,
    device: str | torch.device | None,
    precision: str,
    threads: int | None,
) -> Translator:
    """See `depthplug.load`."""
    check_choice("precision", precision, PRECISIONS)
    device = _usable_device(device)
    if threads is not None:
        check_at_least("threads", threads, 1, most=1024)
        torch.set_num_threads(threads)
    checkpoint = Checkpoint.read(Path(path))
    data, source_lang, target_lang, tokenizer, lowercase = stock
    TranslationModel.check_kind(checkpoint.architecture, path)
    vocabulary = _vocabulary(checkpoint, data, source_lang, target_lang)
    vocabulary = vocabulary.with_steps(tokenizer, lowercase)
    if vocabulary.pipeline.tokenizer and vocabulary.source_lang == UNKNOWN_LANGUAGE:
        logger.warning("%s does not record its languages: pass -s and -t for Moses' rules", path)
    offered = vocabulary.offered_pairs
    pairs = vocabulary.matching_pairs(source_lang, target_lang, path) if offered else []
    model = _filled(TranslationModel, checkpoint, vocabulary)
    model.set_precision(precision)
    pack(model.to(device))
    translator = Translator(model, vocabulary, tokenized=tokenized)
    return translator.for_pair(source_lang, target_lang) if len(pairs) == 1 else translator


def load_monolingual(
    checkpoint: Checkpoint, device: str | None
) -> tuple[LanguageModel | MaskedModel, Vocabulary]:
    """Of one of the architectures in `MONOLINGUAL`."""
    kind, task = MONOLINGUAL[checkpoint.architecture]
    if checkpoint.vocabulary is None:
        raise DepthplugError(f"{checkpoint.path} carries no dictionary: train with --task {task}")
    model = _filled(kind, checkpoint, checkpoint.vocabulary).to(_usable_device(device))
    pack(model)
    return model, checkpoint.vocabulary


def _filled(kind: type[ModelT], checkpoint: Checkpoint, vocabulary: Vocabulary) -> ModelT:
    with _Uninitialised():
        model = kind.from_options(checkpoint.options, *vocabulary.indexed(), vocabulary.pairs)
    model.load_state_dict(fitting_weights(model, checkpoint.weights))
    return model.eval()


def _vocabulary(
    checkpoint: Checkpoint,
    data: str | os.PathLike[str] | None,
    source_lang: str | None,
    target_lang: str | None,
) -> Vocabulary:
    own = checkpoint.vocabulary
    pairs = () if own is None else own.pairs
    if own is None and task_name(checkpoint.task, checkpoint.path) == MULTILINGUAL and data:
        return read_multilingual(checkpoint.task, Path(data))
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


def _usable_device(name: str | torch.device | None) -> torch.device:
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
