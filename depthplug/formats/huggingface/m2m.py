"""M2M-100, and NLLB-200, which has its layers."""

from functools import partial

from depthplug.base.errors import DepthplugError
from depthplug.formats.huggingface import bart
from depthplug.formats.huggingface.family import Config, Family, Text
from depthplug.formats.huggingface.files import Files
from depthplug.formats.huggingface.tokenizer import (
    language_tokens,
    read_subwords,
    special_tokens,
    with_added,
)
from depthplug.text.tags import TAGS_FIRST, TAGS_LAST, TARGET, Frame, PublishedTags
from depthplug.text.vocabulary import language_token

_LANGUAGES = """
af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he
hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl
no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi
yo zh zu
"""
"""M2M-100's, in the order of their tokens. A tokenizer's files do not always list them."""


def _is_small100(config: Config, files: Files) -> bool:
    """Its source starts with the target's token. Its files may name M2M-100's tokenizer."""
    record = files.json("tokenizer_config.json", required=False)
    names = record.get("tokenizer_class"), record.get("name_or_path"), config.get("_name_or_path")
    shape = config["encoder_layers"], config["decoder_layers"], config["vocab_size"]
    is_named = "small100" in str(names).lower().replace("-", "")
    return is_named or shape == (12, 3, 128_112) or files.has("tokenization_small100.py")


def _text(config: Config, files: Files) -> Text:
    symbols, pipeline = read_subwords(files, "sentencepiece.bpe.model", of_fairseq=True)
    record = files.json("tokenizer_config.json", required=False)
    pattern = "([a-z]{3}_[A-Z][a-z]{3})"
    if files.has("vocab.json"):  # M2M-100 numbers its pieces itself, and then its languages.
        symbols, pattern = files.json("vocab.json"), r"__([a-zA-Z][\w-]*[a-zA-Z0-9])__"
        listed = special_tokens(files)
        if record.get("language_codes", "m2m100") == "m2m100":
            listed = [*map(language_token, _LANGUAGES.split()), *listed]
        added = [one for one in dict.fromkeys(listed) if one not in symbols]
        symbols |= {one: index for index, one in enumerate(added, len(symbols))}
        symbols, pipeline = with_added(files, symbols, pipeline)
    if not (tokens := language_tokens(symbols, pattern)):
        raise DepthplugError("its tokenizer's files do not list its languages")
    layout = TAGS_FIRST
    if record.get("legacy_behaviour"):  # NLLB's first tokenizer put the source's token last.
        layout = TAGS_LAST._replace(start=None, target_prefix=layout.target_prefix)
    if _is_small100(config, files):
        layout = Frame(source_prefix=(TARGET,))
    return Text(symbols, symbols, pipeline, PublishedTags.between(tokens, layout))


M2M = Family(
    partial(bart.options, residual="pre", learned=False),
    partial(bart.weights, learned=False),
    _text,
)
