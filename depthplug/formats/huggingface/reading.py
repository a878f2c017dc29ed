"""A Hugging Face model as the options, weights and vocabulary of ours."""

import logging
import os
from dataclasses import replace

import torch

from depthplug.base.errors import DepthplugError
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.huggingface import llama
from depthplug.formats.huggingface.bart import BART, MBART
from depthplug.formats.huggingface.family import Config, Text, Weights
from depthplug.formats.huggingface.files import CONFIG, Files
from depthplug.formats.huggingface.fsmt import FSMT
from depthplug.formats.huggingface.m2m import M2M
from depthplug.formats.huggingface.marian import MARIAN
from depthplug.formats.huggingface.numbering import Numbering
from depthplug.formats.huggingface.t5 import T5
from depthplug.nn.model_config import Options
from depthplug.nn.presets import TRANSLATION, resolve
from depthplug.nn.traits import Traits
from depthplug.text.tags import NO_PAIR, PublishedTags
from depthplug.text.vocabulary import Vocabulary, split_pair

logger = logging.getLogger(__name__)

FAMILIES = {
    "bart": BART,
    "fsmt": FSMT,
    "m2m_100": M2M,
    "marian": MARIAN,
    "mbart": MBART,
    "mt5": T5,
    "t5": T5,
}
"""By the `model_type` of config.json."""
_SETTINGS = {
    "num_beams": "beam",
    "length_penalty": "lenpen",
    "no_repeat_ngram_size": "no_repeat_ngram_size",
}
_NOT_APPLIED = {"do_sample": 0, "repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0}
"""Each with the value at which it does nothing."""
_TABLES = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
_CLASSIFIER, _BIAS = "decoder.output_projection.weight", "decoder.output_projection.bias"


def read_published(path: str | os.PathLike[str], revision: str | None = None) -> Checkpoint:
    """Of a folder with a config.json, or of a name on the hub."""
    try:
        return _read(Files.open(path, revision))
    except DepthplugError as error:
        raise DepthplugError(f"{path}: {error}") from error
    except KeyError as error:
        raise DepthplugError(f"{path}: its files lack {error}") from error
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise DepthplugError(f"{path}: its files do not fit its model_type ({error})") from error


def _read(files: Files) -> Checkpoint:
    config = files.json(CONFIG)
    if (kind := config.get("model_type")) in llama.TYPES:
        return llama.read_language_model(config, files)
    if kind not in FAMILIES:
        known = ", ".join([*FAMILIES, *llama.TYPES])
        raise DepthplugError(f"its model_type is {kind}, and depthplug opens only {known}")
    for name in config.get("architectures") or ():
        if not name.endswith(("ForConditionalGeneration", "Model")) or "Encoder" in name:
            raise DepthplugError(f"it is a {name}, which does not turn one text into another")
    family = FAMILIES[kind]
    options, text = family.options(config), family.text(config, files)
    generation = files.json("generation_config.json", required=False)
    settings = {
        k: v
        for x in (config, generation, text.settings or {})
        for k, v in x.items()
        if v is not None
    }
    weights = family.weights(config, files.weights())
    source, target = _renumber(weights, text, settings)
    is_tied = weights[_CLASSIFIER] is weights[_TABLES[1]]
    options |= {
        "share_decoder_input_output_embed": is_tied,
        "share_all_embeddings": is_tied and weights[_TABLES[0]] is weights[_TABLES[1]],
        "classifier_bias": _BIAS in weights,
        "start_from_bos": target.rows is not None,
    }
    tags, languages = text.tags, split_pair(text.tags.pairs[0])
    if settings.get("forced_bos_token_id") == 0 and not tags.has_languages:
        tags = replace(tags, layout=tags.layout._replace(target_prefix=("<s>",)))
    vocabulary = Vocabulary(
        source_lang=languages[0],
        target_lang=languages[1],
        source_dictionary=source.dictionary,
        target_dictionary=target.dictionary,
        pipeline=text.pipeline,
        tags=tags,
    )
    resolved = resolve(TRANSLATION, options)
    traits = Traits(
        _generation(settings, tags, translates=tags.has_languages or family is MARIAN),
        {"encoder": (resolved.encoder_layers,), "decoder": (resolved.decoder_layers,)},
        default_pair=NO_PAIR if tags.has_prompts and NO_PAIR in tags.listed else None,
    )
    return Checkpoint(files.folder, resolved, weights, vocabulary, languages, None, traits=traits)


def _renumber(weights: Weights, text: Text, settings: Config) -> tuple[Numbering, Numbering]:
    """Change `weights` so that they have all three tables. Those that are equal are one tensor."""
    # Of tied tables a file keeps one, under any of their names.
    names = "shared.weight", *_TABLES, _CLASSIFIER
    shared = weights[next(filter(weights.__contains__, names), names[0])]
    weights.pop(names[0], None)
    first, second = (weights.get(name, shared) for name in _TABLES)
    classifier, pad = weights.get(_CLASSIFIER, second), int(settings["pad_token_id"])
    start: int = settings.get("decoder_start_token_id", pad)
    source = target = Numbering.of(text.target, len(second), pad, start)
    if text.source != text.target or len(first) != len(second):
        own = text.source.get("<pad>", pad)
        source = Numbering.of(text.source, len(first), own, own)

    def is_same(other: torch.Tensor) -> bool:
        return other is second or torch.equal(other, second)

    table = weights[_TABLES[1]] = target.table(second)
    weights[_TABLES[0]] = table if source is target and is_same(first) else source.table(first)
    weights[_CLASSIFIER] = table if is_same(classifier) else target.table(classifier)
    if (bias := target.bias(weights.get(_BIAS))) is not None:
        weights[_BIAS] = bias
    return source, target


def _generation(settings: Config, tags: PublishedTags, *, translates: bool) -> Options:
    """As our options. Hugging Face's lengths count the start, and its limit counts the end too.

    A model that translates keeps our limit, as a fixed one would cut long sentences off.
    """
    for name, harmless in _NOT_APPLIED.items():
        if settings.get(name, harmless) != harmless:
            logger.warning("the model's setting %s = %s is not applied", name, settings[name])
    # Without <unk>, T5 loops or drops a name wherever it needs a letter that it lacks, such as Ö.
    found: Options = {"beam": 1, "unkpen": 0.0}
    found |= {_SETTINGS[key]: settings[key] for key in _SETTINGS.keys() & settings}
    # A language's token alone would be a blank line.
    found["min_len"] = max(settings.get("min_length", 0) - 1, 1 + len(tags.layout.target_prefix))
    if not translates:
        found["split_sentences"] = False
        if settings.get("max_length", 0) > 20:  # That is the library's default, not the model's.
            found["max_len_b"] = settings["max_length"] - 2
    return found
