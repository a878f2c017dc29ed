"""FSMT, which is fairseq's WMT19 models with Moses and fastBPE."""

from functools import partial

from depthplug.formats.huggingface import bart
from depthplug.formats.huggingface.family import Config, Family, Text
from depthplug.formats.huggingface.files import Files
from depthplug.text.dictionary import SPECIAL_SYMBOLS
from depthplug.text.pipeline import Pipeline
from depthplug.text.tags import Frame, PublishedTags


def _as_fairseq(symbol: str) -> str:
    """It marks the end of a word, where fairseq marks that a word goes on."""
    is_whole = symbol.endswith("</w>") or symbol in SPECIAL_SYMBOLS
    return symbol.removesuffix("</w>") if is_whole else f"{symbol}@@"


def _text(config: Config, files: Files) -> Text:
    source, target = (
        {_as_fairseq(symbol): index for symbol, index in files.json(f"vocab-{side}.json").items()}
        for side in ("src", "tgt")
    )
    lines = (one.split()[:2] for one in files.read("merges.txt").splitlines())
    merges = [b" ".join(one) for one in lines if one and one[0] != b"#version:"]
    pipeline = Pipeline(
        normalization="moses",
        tokenizer="moses",
        split_hyphens=True,
        lowercase=bool(files.json("tokenizer_config.json", required=False).get("do_lower_case")),
        subwords="bpe",
        subword_model=b"\n".join([b"#version: 0.2", *merges, b""]),
    )
    tags = PublishedTags(listed=("-".join(config["langs"]),), layout=Frame())
    return Text(source, target, pipeline, tags)


FSMT = Family(
    partial(bart.options, residual="post", learned=False),
    partial(bart.weights, learned=False),
    _text,
)
