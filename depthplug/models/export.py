"""A cell as a stock fairseq checkpoint, whose config only fairseq can complete."""

import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.models.transformer import DEFAULT_MIN_PARAMS_TO_WRAP, base_architecture
from omegaconf import OmegaConf

from depthplug.base.errors import DepthplugError
from depthplug.formats.cells import Cell, Weights
from depthplug.formats.checkpoint import write_state
from depthplug.nn.model_config import LAYERDROPS, OWN_OPTIONS

_LEFT_OUT = *OWN_OPTIONS, *LAYERDROPS, "checkpoint_activations"


def write_fairseq(cell: Cell, folder: Path) -> None:
    if cell.options.activation_fn == "swish":
        raise DepthplugError(
            "--format fairseq does not take --activation-fn swish, as its own fails"
        )
    flags = Namespace(
        **{key: value for key, value in cell.options.flags.items() if key not in _LEFT_OUT},
        arch="transformer",
        task="translation",
        data=".",
        source_lang=cell.vocabulary.source_lang,
        target_lang=cell.vocabulary.target_lang,
        # fairseq sets it on loading, which OmegaConf 2.0 allows only for a key that is there.
        min_params_to_wrap=DEFAULT_MIN_PARAMS_TO_WRAP,
    )
    base_architecture(flags)
    write_state(_plain_state(flags, cell.weights), folder / "checkpoint.pt")
    cell.vocabulary.write(folder)


def _plain_state(flags: Namespace, weights: Weights) -> dict[str, Any]:
    """Without the `Namespace` that stops stock fairseq from reading its own files (#5610)."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Hydra's, about how fairseq calls it
        config = convert_namespace_to_omegaconf(flags)
    config.model = None
    plain = OmegaConf.to_container(config, resolve=True, enum_to_str=True)
    assert isinstance(plain, dict)
    return {
        "args": None,
        "cfg": {**plain, "model": {**vars(flags), "_name": "transformer"}},
        "model": weights,
        "optimizer_history": [{"criterion_name": "", "lr_scheduler_state": {}, "num_updates": 0}],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }
