"""The target types that a source sentence may be translated into, and their file."""

import hashlib
import json
import os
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
class Shortlist:
    """A sentence's list is the frequent types, and the candidates of each of its tokens.

    Attributes:
        frequent: (target types,), whether each is in every list.
        candidates: (source types, most for a type), filled up with 0.
    """

    frequent: Tensor
    candidates: Tensor

    @cached_property
    def always(self) -> Tensor:
        """The frequent types and the special ones, each of which so has its index for a column."""
        return torch.cat([self.frequent.new_ones(SPECIAL_TYPES), self.frequent[SPECIAL_TYPES:]])

    def allowed(self, src_tokens: Tensor) -> Tensor:
        """(batch, time) tokens to their (batch, target types) lists."""
        own = self.candidates[src_tokens.to(self.candidates.device)].flatten(1).long()
        return self.always.repeat(len(own), 1).scatter_(1, own, True).to(src_tokens.device)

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
