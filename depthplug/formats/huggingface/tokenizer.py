"""A published model's subwords and their indices, from whichever files its tokenizer left."""

import re
from collections.abc import Iterable
from dataclasses import replace

from depthplug.formats.huggingface.files import Files
from depthplug.text.dictionary import SPECIAL_SYMBOLS
from depthplug.text.pipeline import Pipeline
from depthplug.text.subwords import SentencePiece, Tokenizers, byte_level

_WHOLE = "tokenizer.json"
_TAG = re.compile(r">>\w+<<|__\w+__|[a-z]{2,3}_[A-Z][A-Za-z]{1,3}|<mask>|<extra_id_\d+>")


def numbered(symbols: Iterable[str]) -> dict[str, int]:
    return {symbol: index for index, symbol in enumerate(dict.fromkeys(symbols))}


def read_subwords(
    files: Files, spm: str | None, *, of_fairseq: bool
) -> tuple[dict[str, int], Pipeline]:
    """From tokenizer.json, or else from the SentencePiece model `spm` or from byte-level merges.

    Args:
        of_fairseq: whether fairseq's special symbols come first, and the languages' last.
    """
    if spm is None or files.has(_WHOLE):
        if files.has(_WHOLE):
            model = files.read(_WHOLE)
        else:
            model = byte_level(files.json("vocab.json"), files.read("merges.txt"))
        pipeline = Pipeline(subwords="tokenizers", subword_model=model)
        return with_added(files, Tokenizers(model).indices(), pipeline)
    pipeline = Pipeline(subwords="sentencepiece", subword_model=files.read(spm))
    pieces = SentencePiece(pipeline.subword_model).symbols(special=True)
    if of_fairseq:
        pieces = [*SPECIAL_SYMBOLS, *pieces, *special_tokens(files)]
    return with_added(files, numbered(pieces), pipeline)


def with_added(
    files: Files, symbols: dict[str, int], pipeline: Pipeline
) -> tuple[dict[str, int], Pipeline]:
    """With the tokens that its tokenizer was given later, under the numbers that it records."""
    listed = files.json("tokenizer_config.json", required=False).get("added_tokens_decoder") or {}
    added = files.json("added_tokens.json", required=False)
    added |= {one["content"]: int(index) for index, one in listed.items()}
    special = {*special_tokens(files), *(x["content"] for x in listed.values() if x.get("special"))}
    words = [one for one in added if not (one in symbols or one in special or _TAG.fullmatch(one))]
    taken = set(added.values())
    symbols = {**{one: index for one, index in symbols.items() if index not in taken}, **added}
    return symbols, replace(pipeline, added=words if pipeline.subwords == "sentencepiece" else ())


def special_tokens(files: Files) -> list[str]:
    """The tokenizer's further ones, in order."""
    for name in "tokenizer_config.json", "special_tokens_map.json":
        record = files.json(name, required=False)
        if listed := record.get("additional_special_tokens") or record.get("extra_special_tokens"):
            return [one if isinstance(one, str) else one["content"] for one in listed]
    return []


def language_tokens(symbols: Iterable[str], pattern: str) -> dict[str, tuple[str, ...]]:
    """By their code, which is the pattern's group. A hyphen in it would be taken for a pair's."""
    found = filter(None, map(re.compile(pattern).fullmatch, symbols))
    return {one[1].replace("-", "_"): (one[0],) for one in found}
