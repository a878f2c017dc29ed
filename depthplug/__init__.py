"""Train one Transformer, then decode it at any encoder and decoder depth.

Importing this package is cheap: PyTorch loads only in `load`, and fairseq only in `register`.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError

if TYPE_CHECKING:
    import torch

    from depthplug.translator.api import Translator

__all__ = ["DepthplugError", "load", "register"]
__version__ = "0.1.0"


def register() -> None:
    """Add the plugin's tasks, models and other parts to fairseq. A second call does nothing."""
    for module in (
        *("compat.checkpoints", "compat.commands", "compat.training", "compat.trainer"),
        *("models.depth_transformer", "models.language_model", "models.masked_lm"),
        *("criterions.nxm", "criterions.exit_oracle", "criterions.latent_depth"),
        *("criterions.refinement", "criterions.exit_blocks"),
        *("tasks.depth_translation", "tasks.multilingual"),
        *("tasks.language_modeling", "tasks.masked_lm"),
        "optimizers.soap",
    ):
        importlib.import_module(f"depthplug.{module}")


def load(
    checkpoint: "str | os.PathLike[str]",
    *,
    data: "str | os.PathLike[str] | None" = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    tokenizer: str | None = None,
    lowercase: bool = False,
    tokenized: bool = False,
    device: "str | torch.device | None" = None,
    precision: str | None = None,
    threads: int | None = None,
    revision: str | None = None,
    prompt: str | None = None,
    user_dir: "str | os.PathLike[str] | None" = None,
) -> "Translator":
    """Load a model for translation. This needs no fairseq.

    Args:
        checkpoint: the `.pt` file of depthplug or of a stock `transformer`, the folder of
            `depthplug export --format depthplug`, or a Hugging Face folder or hub name.
        data: for a stock checkpoint, the folder with its `dict.*.txt` and its subword model
            (`sentencepiece.model` or `bpecodes`).
        source_lang, target_lang: the pair of a multilingual model, which each call may also name.
            A stock checkpoint needs them if neither it nor `data` tells them.
        tokenizer: "moses" or "moses-perl", if sacremoses or Perl Moses tokenised its text.
        lowercase: whether the model was trained on lowercased text.
        tokenized: whether the text that comes in is tokenised already. The output then is too.
        device: a PyTorch device. The default is the GPU if there is one.
        precision: "fp32", "fp16", "bf16" or "int8". The default is that of a call's policy file,
            or else that of an export, or else "fp32".
        threads: the number of CPU threads. This is a setting of the whole process.
        revision: the branch, tag or commit of a model on the hub.
        prompt: for a model such as T5, the words to put before each sentence.
        user_dir: a package of your own, which adds the model's residual design or an exit policy.
    """
    from depthplug.translator.loading import Stock, load_translator

    stock = Stock(data, source_lang, target_lang, tokenizer, lowercase, revision, prompt, user_dir)
    return load_translator(checkpoint, stock, tokenized, device, precision, threads)


if sys.modules.get("fairseq"):
    register()
