"""A published model's subwords and their indices, from whichever files its tokenizer left."""

import re
from collections.abc import Iterable

from depthplug.formats.huggingface.files import Files
from depthplug.text.dictionary import SPECIAL_SYMBOLS
from depthplug.text.pipeline import Pipeline
from depthplug.text.subwords import SentencePiece, Tokenizers, byte_level

_WHOLE = "tokenizer.json"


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
        return Tokenizers(model).indices(), Pipeline(subwords="tokenizers", subword_model=model)
    pipeline = Pipeline(subwords="sentencepiece", subword_model=files.read(spm))
    pieces = SentencePiece(pipeline.subword_model).symbols(special=True)
    if of_fairseq:
        pieces = [*SPECIAL_SYMBOLS, *pieces, *special_tokens(files)]
    return numbered(pieces), pipeline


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
