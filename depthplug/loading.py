"""From a checkpoint file, and for a stock one its data folder, to a `Translator` or a model."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from depthplug.base.errors import DepthplugError, check_at_least, check_choice
from depthplug.formats.fairseq_tasks import MULTILINGUAL, read_multilingual, task_name
from depthplug.models.base import ModelT
from depthplug.models.checkpoint import Checkpoint
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.models.dictionaries import build_dictionaries
from depthplug.models.language_model import DepthLM
from depthplug.models.languages import read_vocabulary
from depthplug.models.masked_lm import DepthMaskedLM
from depthplug.models.precision import PRECISIONS
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.vocabulary import Vocabulary
from depthplug.translator.api import Translator

logger = logging.getLogger(__name__)

MONOLINGUAL: dict[str, tuple[type[DepthLM | DepthMaskedLM], str]] = {
    DepthLM.kind: (DepthLM, "depth_language_modeling"),
    DepthMaskedLM.kind: (DepthMaskedLM, "depth_masked_language_modeling"),
}
"""By architecture, the model and its task."""


class _Uninitialised(TorchFunctionMode):
    """Draws no random weights, which would take a second and move the caller's seed."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", None) in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


def load_translator(
    path: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None,
    source_lang: str | None,
    target_lang: str | None,
    tokenizer: str | None,
    lowercase: bool,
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
    DepthTransformerModel.check_kind(checkpoint.architecture, path)
    vocabulary = _vocabulary(checkpoint, data, source_lang, target_lang)
    vocabulary = vocabulary.with_steps(tokenizer, lowercase)
    if vocabulary.pipeline.tokenizer and vocabulary.source_lang == UNKNOWN_LANGUAGE:
        logger.warning("%s does not record its languages: pass -s and -t for Moses' rules", path)
    offered = vocabulary.offered_pairs
    pairs = vocabulary.matching_pairs(source_lang, target_lang, path) if offered else []
    model = _filled(DepthTransformerModel, checkpoint, vocabulary)
    model.set_precision(precision)
    model.to(device).prepare_for_inference_()
    translator = Translator(model, vocabulary, tokenized=tokenized)
    return translator.for_pair(source_lang, target_lang) if len(pairs) == 1 else translator


def load_monolingual(
    checkpoint: Checkpoint, device: str | None
) -> tuple[DepthLM | DepthMaskedLM, Vocabulary]:
    """Of one of the architectures in `MONOLINGUAL`."""
    kind, task = MONOLINGUAL[checkpoint.architecture]
    if checkpoint.vocabulary is None:
        raise DepthplugError(f"{checkpoint.path} carries no dictionary: train with --task {task}")
    model = _filled(kind, checkpoint, checkpoint.vocabulary).to(_usable_device(device))
    model.prepare_for_inference_()
    return model, checkpoint.vocabulary


def _filled(kind: type[ModelT], checkpoint: Checkpoint, vocabulary: Vocabulary) -> ModelT:
    with _Uninitialised():
        dictionaries = build_dictionaries(vocabulary)
        model = kind.from_options(checkpoint.options, *dictionaries, vocabulary.pairs)
    model.load_state_dict(checkpoint.weights)
    return model


def vocabulary_like(path: Path, source_lang: str, target_lang: str) -> Vocabulary:
    """The vocabulary of a checkpoint or of a data folder, for `prepare --like`."""
    monolingual = (path / "dict.txt").is_file()
    if path.is_dir() and not monolingual:
        return Vocabulary.read(path, source_lang, target_lang)
    known = Vocabulary.read_monolingual(path) if monolingual else Checkpoint.read(path).vocabulary
    if known is None:
        raise DepthplugError(
            f"--like {path}: a stock checkpoint has no dictionaries; "
            "name the folder with its dict.*.txt and its subword model"
        )
    pairs = known.pairs or [f"{known.source_lang}-{known.target_lang}"]
    joined = known.source_dictionary == known.target_dictionary
    if f"{source_lang}-{target_lang}" not in pairs and not joined:
        raise DepthplugError(
            f"--like {path} translates {', '.join(pairs)} with a dictionary for each, "
            f"so it cannot serve {source_lang}-{target_lang}"
        )
    return replace(known, source_lang=source_lang, target_lang=target_lang, pairs=())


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
