"""Marian, which OPUS-MT uses."""

from functools import partial

import torch
import torch.nn.functional as F

from depthplug.formats.huggingface import bart
from depthplug.formats.huggingface.family import Config, Family, Text, Weights
from depthplug.formats.huggingface.files import Files
from depthplug.formats.huggingface.tokenizer import language_tokens, with_added
from depthplug.nn.model_config import STACKS
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.pipeline import Pipeline
from depthplug.text.tags import TARGET, Frame, PublishedTags


def _weights(config: Config, given: Weights) -> Weights:
    """Its sinusoids have other rates than fairseq's, and start at 0. So they come as a table."""
    width, places = config["d_model"], torch.arange(config["max_position_embeddings"])
    angles = places[:, None] / 10_000 ** (torch.arange(0, width, 2, dtype=torch.float64) / width)
    table = F.pad(torch.cat([angles.sin(), angles.cos()[:, : width // 2]], dim=1), (0, 0, 2, 0))
    tables = {f"{stack}.embed_positions.weight": table.float() for stack in STACKS}
    return {**bart.weights(config, given, learned=False), **tables}


def _text(config: Config, files: Files) -> Text:
    """A model of several target languages has a token for each. Sources have none."""
    record = files.json("tokenizer_config.json", required=False)
    models = {"subword_model": files.read("target.spm"), "source_model": files.read("source.spm")}
    pipeline = Pipeline(subwords="sentencepiece", **models)  # type: ignore[arg-type]
    source, pipeline = with_added(files, files.json("vocab.json"), pipeline)
    target = source
    if record.get("separate_vocabs"):
        target = files.json("target_vocab.json")
    source_lang, target_lang = (
        (record.get(key) or UNKNOWN_LANGUAGE).replace("-", "_").replace("+", "_")
        for key in ("source_lang", "target_lang")
    )
    tokens = language_tokens(source, r">>(\w+)<<")
    pairs = tuple(f"{source_lang}-{one}" for one in tokens or [target_lang])
    layout = Frame(source_prefix=(TARGET,) if tokens else ())
    return Text(source, target, pipeline, PublishedTags(listed=pairs, layout=layout, tokens=tokens))


MARIAN = Family(partial(bart.options, residual="post", learned=True), _weights, _text)
