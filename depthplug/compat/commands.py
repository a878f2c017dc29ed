"""Workarounds for the flags, searches and errors of fairseq's commands."""

import os
import re
import sys
from collections.abc import Callable
from itertools import pairwise
from types import TracebackType
from typing import Any

import torch
from fairseq import scoring, utils
from fairseq.ngram_repeat_block import NGramRepeatBlock

from depthplug.base.errors import DepthplugError
from depthplug.compat.wrapping import wrap

_TEXT_LIBRARIES = "langcodes", "sacremoses", "sentencepiece", "sentencex", "subword_nmt"


def _build_scorer(original: Callable[..., Any], choice: Any, tgt_dict: Any) -> Any:
    """A task has no say in how fairseq-generate scores. Only its dictionary gets this far."""
    text = getattr(tgt_dict, "raw_text", None)
    return (text and text.scorer(choice)) or original(choice, tgt_dict)


def on_command_line(flag: str) -> set[str]:
    """What follows each use of `flag`.

    fairseq's configs do not tell a default from the same value given, and keep only the last.
    """
    words = [part for one in sys.argv for part in one.split("=", one.startswith("--"))]
    return {value for name, value in pairwise([*words, ""]) if name == flag}


def _split_paths(original: Callable[..., Any], paths: str, *args: Any, **kwargs: Any) -> Any:
    """A colon parts several paths, but it may also stand in one, as in a time of day."""
    return [paths] if os.path.exists(paths) else original(paths, *args, **kwargs)


def _block_ngrams(
    original: Callable[..., Any],
    blocker: NGramRepeatBlock,
    tokens: torch.Tensor,
    lprobs: torch.Tensor,
    bsz: int,
    beam_size: int,
    step: int,
) -> Any:
    """Without its CUDA extension, fairseq's --no-repeat-ngram-size blocks nothing.

    It reads the newest tokens from the end of a buffer that is still padding there.
    """
    return original(blocker, tokens[:, : step + 1], lprobs, bsz, beam_size, step)


def _report_in_one_line(
    original: Callable[..., None],
    kind: type[BaseException],
    error: BaseException,
    traceback: TracebackType | None,
) -> None:
    """fairseq's commands have no way to report a user's mistake without a traceback."""
    command = os.path.basename(sys.argv[0])
    if isinstance(error, UnicodeDecodeError) and command == "fairseq-interactive":
        error = DepthplugError("the input is not UTF-8: `depthplug translate` has --encoding")
    elif isinstance(error, ModuleNotFoundError) and error.name in _TEXT_LIBRARIES:
        error = DepthplugError(f"this model's text pipeline needs `pip install {error.name}`")
    about_flags = isinstance(error, AssertionError) and re.search(r"(^| )--[a-z]", str(error))
    is_mistake = about_flags or isinstance(error, DepthplugError | FileNotFoundError)
    if is_mistake and command.startswith("fairseq-"):
        print(f"{command}: error: {error}", file=sys.stderr)
    else:
        original(kind, error, traceback)


wrap(NGramRepeatBlock, "_no_repeat_ngram", _block_ngrams)
wrap(utils, "split_paths", _split_paths)
wrap(scoring, "build_scorer", _build_scorer)
wrap(sys, "excepthook", _report_in_one_line)
