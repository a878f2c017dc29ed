"""One cell of a model as a stock fairseq checkpoint or a CTranslate2 model."""

import warnings
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.models.transformer import DEFAULT_MIN_PARAMS_TO_WRAP, base_architecture
from omegaconf import OmegaConf
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_folder
from depthplug.formats.checkpoint import write_state
from depthplug.nn import combinations
from depthplug.nn.model import TranslationModel
from depthplug.nn.model_config import ADDITIONS, LAYERDROPS, OWN_OPTIONS
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.vocabulary import Vocabulary

Weights = dict[str, Tensor]

_LEFT_OUT = *OWN_OPTIONS, *LAYERDROPS, "checkpoint_activations"


def export(cell: TranslationModel, vocabulary: Vocabulary, kind: str, out: Path) -> None:
    """Write the folder `out`.

    Args:
        cell: a model on the CPU, as `at_depth` gave it.
        kind: "fairseq" or "ctranslate2".
    """
    cell.check_combines({combinations.EXPORT: True})
    if vocabulary.tags is not None:
        raise DepthplugError(
            "a stock multilingual model cannot be exported, as it would lose its language tokens"
        )
    if vocabulary.source_lang == UNKNOWN_LANGUAGE:
        raise DepthplugError("the checkpoint does not record its languages: pass -s and -t")
    if cell.pair is not None:
        source, target = vocabulary.dictionaries()
        languages = vocabulary.for_pair(cell.pair)
        vocabulary = replace(
            languages, source_dictionary=source, target_dictionary=target, pairs=()
        )
    flags, weights = _stock_flags(cell, vocabulary), _stock_weights(cell)
    with whole_folder(out) as folder:
        if kind == "fairseq":
            write_state(_plain_state(flags, weights), folder / "checkpoint.pt")
        else:
            _write_ctranslate2(flags, weights, vocabulary, folder)
        vocabulary.write(folder)


def _stock_flags(cell: TranslationModel, vocabulary: Vocabulary) -> Namespace:
    flags = Namespace(
        **{key: value for key, value in cell.options.flags.items() if key not in _LEFT_OUT},
        arch="transformer",
        task="translation",
        data=".",
        source_lang=vocabulary.source_lang,
        target_lang=vocabulary.target_lang,
        # fairseq sets it on loading, which OmegaConf 2.0 allows only for a key that is there.
        min_params_to_wrap=DEFAULT_MIN_PARAMS_TO_WRAP,
    )
    flags.encoder_layers, flags.decoder_layers = cell.encoder.depth, cell.decoder.depth
    tied = cell.decoder.classifier(cell.decoder.depth) is cell.decoder.embed_tokens.weight
    if cell.pair is not None or not tied:
        flags.share_all_embeddings = flags.share_decoder_input_output_embed = False
    base_architecture(flags)
    return flags


def _stock_weights(cell: TranslationModel) -> Weights:
    """With the layers that run, numbered from 0."""
    own = tuple(name for names in ADDITIONS.values() for name in names)
    weights = {
        name: tensor
        for name, tensor in cell.state_dict().items()
        if not name.startswith((*own, "encoder.layers.", "decoder.layers."))
    }
    for name, stack in cell.stacks.items():
        for place, layer in enumerate(stack.route):
            weights.update(layer.state_dict(prefix=f"{name}.layers.{place}."))
    decoder = cell.decoder
    weights["decoder.output_projection.weight"] = decoder.classifier(decoder.depth).detach()
    if cell.pair is not None:  # Stock decoding starts from the end of sentence.
        table = weights["decoder.embed_tokens.weight"] = (
            decoder.embed_tokens.weight.detach().clone()
        )
        table[decoder.dictionary.eos()] = table[decoder.start_symbol]
    return weights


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


def _write_ctranslate2(
    flags: Namespace, weights: Weights, vocabulary: Vocabulary, folder: Path
) -> None:
    """By its own converter, which reads a stock checkpoint from a data folder."""
    try:
        from ctranslate2.converters import FairseqConverter
    except ImportError as error:
        raise DepthplugError("--format ctranslate2 needs `pip install ctranslate2`") from error
    vocabulary.write(folder)
    stock = folder / "stock.pt"
    write_state({"args": flags, "model": weights}, stock)
    try:
        # It reads both before it empties the folder and writes.
        FairseqConverter(str(stock), str(folder)).convert(str(folder), force=True)
    except ValueError as error:
        raise DepthplugError(f"--format ctranslate2: {' '.join(str(error).split())}") from error
