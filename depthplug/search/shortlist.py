"""The target types that a source sentence may be translated into, and their file."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import write_text
from depthplug.base.records import stored_record
from depthplug.text.tags import NO_PAIR
from depthplug.text.vocabulary import SPECIAL_TYPES, Vocabulary, split_pair, symbols

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Columns:
    """The union of a batch's lists. Each sentence is scored on its own list alone.

    Attributes:
        types: (columns,). The special and the frequent ones come first, so that a kernel can keep
            their weights from batch to batch.
        allowed: (sentences, columns).
    """

    types: Tensor
    allowed: Tensor

    @cached_property
    def _types(self) -> list[int]:
        return self.types.tolist()

    def of_types(self, types: Sequence[int]) -> list[int]:
        return list(map(self._types.index, types))

    def as_types(self, columns: Sequence[int]) -> list[int]:
        return [self._types[one] for one in columns]


@dataclass(frozen=True)
class Shortlist:
    """A sentence's list is the frequent types, and the candidates of each of its tokens.

    Attributes:
        frequent: (target types,), whether each is in every list.
        candidates: (source types, most for a type), filled up with 0.
    """

    frequent: Tensor
    candidates: Tensor

    def allowed(self, src_tokens: Tensor) -> Tensor:
        """(batch, time) tokens to their (batch, target types) lists."""
        own = self.candidates[src_tokens.to(self.candidates.device)].flatten(1).long()
        allowed = self.frequent.repeat(len(own), 1).scatter_(1, own, True)
        allowed[:, :SPECIAL_TYPES] = True  # So each one's column is its index.
        return allowed.to(src_tokens.device)

    def columns(self, src_tokens: Tensor, forced: Sequence[Sequence[int]]) -> Columns:
        """For a batch whose sentences must each be able to write their `forced` types too."""
        allowed = self.allowed(src_tokens)
        for row, types in enumerate(forced):
            if any(one >= SPECIAL_TYPES for one in types):
                allowed[row, list(types)] = True
        always = self.frequent.to(allowed.device, copy=True)
        always[:SPECIAL_TYPES] = True
        union = torch.stack([always, allowed.any(dim=0) & ~always]).nonzero()[:, 1]
        return Columns(union, allowed.index_select(1, union))

    def write(self, path: Path, vocabulary: Vocabulary) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "languages": [vocabulary.source_lang, vocabulary.target_lang],
            "dictionaries": _fingerprint(vocabulary),
            "frequent": self.frequent.nonzero()[:, 0].tolist(),
            "candidates": self.candidates.tolist(),
        }
        write_text(path, json.dumps(record, separators=(",", ":")) + "\n")

    @classmethod
    def read(cls, path: str | os.PathLike[str], vocabulary: Vocabulary) -> "Shortlist":
        """Read a file that was made for this `vocabulary`. The tensors are on the CPU."""
        dictionaries = vocabulary.source_dictionary, vocabulary.target_dictionary
        sources, targets = (len(symbols(one)) + SPECIAL_TYPES for one in dictionaries)
        kind = "a file of `depthplug shortlist`"
        with stored_record(path, FORMAT_VERSION, "--shortlist", kind) as record:
            source, target = record["languages"]
            if source == vocabulary.target_lang and target == vocabulary.source_lang:
                raise DepthplugError(f"it is for {source}-{target}, the other direction")
            own = vocabulary.source_lang, vocabulary.target_lang
            if vocabulary.offered_pairs and (source, target) not in (own, split_pair(NO_PAIR)):
                raise DepthplugError(f"it is for {source}-{target}, another pair")
            if record["dictionaries"] != _fingerprint(vocabulary):
                raise DepthplugError(
                    "it was made for other dictionaries; "
                    "run `depthplug shortlist` on this model's data"
                )
            frequent, candidates = (
                _indices(record[key], targets) for key in ("frequent", "candidates")
            )
            if frequent.dim() != 1 or candidates.dim() != 2 or len(candidates) != sources:
                raise ValueError("a table has the wrong shape")
        # A multilingual model has its language tokens on top.
        sources, targets = (len(symbols(one)) + SPECIAL_TYPES for one in vocabulary.dictionaries())
        candidates = F.pad(candidates, (0, 0, 0, sources - len(candidates)))
        marks = frequent.new_zeros(targets, dtype=torch.bool)
        return cls(marks.index_fill_(0, frequent.long(), True), candidates)


def _indices(values: object, types: int) -> Tensor:
    indices = torch.tensor(values, dtype=torch.int32, device="cpu")
    if not ((indices >= 0) & (indices < types)).all():
        raise ValueError("an index is out of range")
    return indices


def _fingerprint(vocabulary: Vocabulary) -> str:
    dictionaries = vocabulary.source_dictionary, vocabulary.target_dictionary
    return hashlib.sha256(json.dumps(list(map(symbols, dictionaries))).encode()).hexdigest()
