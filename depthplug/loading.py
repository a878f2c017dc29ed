"""From a checkpoint file, and for a stock one its data folder, to a `Translator`."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from depthplug.errors import DepthplugError, check_at_least, check_choice
from depthplug.models.checkpoint import Checkpoint
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.models.dictionaries import build_dictionaries
from depthplug.models.languages import UNKNOWN_LANGUAGE, read_vocabulary
from depthplug.models.precision import PRECISIONS
from depthplug.translator import Translator
from depthplug.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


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
    device: str | torch.device | None,
    precision: str,
    threads: int | None,
) -> Translator:
    """See `depthplug.load`."""
    check_choice("precision", precision, PRECISIONS)
    device = _usable_device(device)
    if threads is not None:
        check_at_least("threads", threads, 1)
        torch.set_num_threads(threads)
    checkpoint = Checkpoint.read(Path(path))
    vocabulary = _vocabulary(checkpoint, data, source_lang, target_lang)
    vocabulary = vocabulary.with_steps(tokenizer, lowercase)
    if vocabulary.pipeline.tokenizer and vocabulary.source_lang == UNKNOWN_LANGUAGE:
        logger.warning("%s does not record its languages: pass -s and -t for Moses' rules", path)
    with _Uninitialised():
        model = DepthTransformerModel.from_options(
            checkpoint.options, *build_dictionaries(vocabulary)
        )
    model.load_state_dict(checkpoint.weights)
    model.set_precision(precision)
    model.to(device).prepare_for_inference_()
    return Translator(model, vocabulary)


def vocabulary_like(path: Path, source_lang: str, target_lang: str) -> Vocabulary:
    """The vocabulary of a checkpoint or of a data folder, for `prepare --like`."""
    if path.is_dir():
        return Vocabulary.read(path, source_lang, target_lang)
    known = Checkpoint.read(path).vocabulary
    if known is None:
        raise DepthplugError(
            f"--like {path}: a stock checkpoint has no dictionaries; "
            "name the folder with its dict.*.txt and its subword model"
        )
    pair = known.source_lang, known.target_lang
    if pair != (source_lang, target_lang) and known.source_dictionary != known.target_dictionary:
        raise DepthplugError(
            f"--like {path} translates {'-'.join(pair)} with a dictionary for each, "
            f"so it cannot serve {source_lang}-{target_lang}"
        )
    return replace(known, source_lang=source_lang, target_lang=target_lang)


def _vocabulary(
    checkpoint: Checkpoint,
    data: str | os.PathLike[str] | None,
    source_lang: str | None,
    target_lang: str | None,
) -> Vocabulary:
    named = zip(("-s", "-t"), (source_lang, target_lang), checkpoint.languages, strict=True)
    for option, lang, recorded in named:
        if lang and recorded and lang != recorded:
            raise DepthplugError(f"{option} {lang}: {checkpoint.path} was trained with {recorded}")
    own = checkpoint.vocabulary
    if data is None:
        if own is None:
            raise DepthplugError(
                f"{checkpoint.path} is a stock checkpoint and carries no dictionaries: "
                "pass --data with the folder of its dict.*.txt and its subword model"
            )
        return own
    given = read_vocabulary(checkpoint, Path(data), source_lang, target_lang)
    if own is None:
        return given
    given.check_same_symbols(own, data, checkpoint.path)
    return given if own.pipeline.subwords is None else own


def _usable_device(name: str | torch.device | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise DepthplugError(
            f"--device {name} is not available: this machine has {', '.join(present)}"
        ) from error
