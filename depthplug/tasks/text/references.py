"""The reference translations of binarised data, as text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from depthplug.text.codec import Codec
from depthplug.text.metrics import SAMPLE_LINES, bleu_tokenizer
from depthplug.text.sentences import looks_tokenized

_UNKNOWN = "UNKNOWNTOKENINREF"  # fairseq's word, which matches no output and is never split


class References:
    """Of one language pair. They are the raw lines that `prepare` kept, wherever it kept some."""

    def __init__(self, codec: Codec, lang: str, splits: dict[Path, Any], *, raw: bool) -> None:
        """
        Args:
            splits: the binarised targets of each held-out split, by the path of their raw text.
            raw: whether that text may be used.
        """
        self._codec = codec
        self._raw: dict[tuple[int, ...], str] = {}
        for path, targets in splits.items() if raw else ():
            lines = path.read_bytes().decode().split("\n")[:-1] if path.is_file() else []
            if len(lines) == len(targets) and not looks_tokenized(lines):
                keys = ((place, *targets[place].tolist()) for place in range(len(lines)))
                self._raw.update(zip(keys, lines, strict=True))
        sample = (
            codec.words(codec.spell(targets[place].tolist()))
            for targets in splits.values()
            for place in range(min(len(targets), SAMPLE_LINES))
        )
        self.bleu_tokenizer = bleu_tokenizer(lang, sample)

    def of_batch(self, sample: dict[str, Any], pad: int) -> Iterator[tuple[str | None, list[str]]]:
        """Each row's raw line, if it is known, and its symbols."""
        for place, row in zip(sample["id"].tolist(), sample["target"].tolist(), strict=True):
            tokens = [one for one in row if one != pad]
            symbols = [_UNKNOWN if one == "<unk>" else one for one in self._codec.spell(tokens)]
            yield self._raw.get((place, *tokens)), symbols
