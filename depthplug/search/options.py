"""The options of a search."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from depthplug.base.errors import DepthplugError, check_at_least, check_between
from depthplug.nn import combinations
from depthplug.search.policy import Policy, Thresholds

MOST_BEAM = 256  # The attention of a step grows with its square.


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """fairseq's search flags, with its names and meanings.

    The defaults are fairseq's too, but that an `unkpen` of None never chooses the unknown token.
    """

    beam: int = 5
    lenpen: float = 1.0
    unkpen: float | None = None
    min_len: int = 1
    no_repeat_ngram_size: int = 0
    temperature: float = 1.0
    unnormalized: bool = False
    sampling: bool = False
    sampling_topk: int | None = None
    sampling_topp: float | None = None

    def __post_init__(self) -> None:
        check_at_least("beam", self.beam, 1, most=MOST_BEAM)
        check_at_least("min_len", self.min_len, 0)
        check_at_least("no_repeat_ngram_size", self.no_repeat_ngram_size, 0)
        check_between("temperature", self.temperature, 1e-6, 1e6)
        check_between("lenpen", self.lenpen, -50, 50)
        if self.unnormalized and self.lenpen != 1:
            raise DepthplugError(f"--lenpen {self.lenpen} has no effect with --unnormalized")
        if self.unkpen == math.inf:
            object.__setattr__(self, "unkpen", None)
        if self.unkpen is not None:
            check_between("unkpen", self.unkpen, -1e6, math.inf)
        self._check_sampling()

    def _check_sampling(self) -> None:
        if self.sampling and self.beam != 1:
            raise DepthplugError(f"--sampling draws one output, but --beam is {self.beam}")
        if not self.sampling and (self.sampling_topk, self.sampling_topp) != (None, None):
            raise DepthplugError("--sampling-topk and --sampling-topp need --sampling")
        if self.sampling_topk is not None:
            check_at_least("sampling_topk", self.sampling_topk, 1)
        if self.sampling_topp is not None:
            check_between("sampling_topp", self.sampling_topp, 1e-6, 1)

    def check_limit(self, limit: int) -> None:
        if self.min_len > limit:
            raise DepthplugError(
                f"--min-len {self.min_len} is above the length limit of {limit} "
                "that --max-len-a and --max-len-b give"
            )

    def check_nbest(self, nbest: int) -> None:
        check_at_least("nbest", nbest, 1)
        if nbest > self.beam:
            raise DepthplugError(f"--nbest {nbest} needs a beam as wide, but --beam is {self.beam}")


@dataclass(frozen=True)
class Draft:
    """The exit at `depth` guesses so many `tokens` for each pass of the layers above it."""

    depth: int
    tokens: int = 4

    def __post_init__(self) -> None:
        check_at_least("draft_depth", self.depth, 1)
        check_at_least("draft_tokens", self.tokens, 1, most=1000)

    @classmethod
    def from_flags(cls, depth: int | None, tokens: int | None) -> "Draft | None":
        combinations.check({"draft_depth": depth is not None, "draft_tokens": tokens is not None})
        return None if depth is None else cls(depth, cls.tokens if tokens is None else tokens)

    def check_beam(self, beam: int) -> None:
        if beam != 1:
            raise DepthplugError(
                f"--draft-depth serves greedy search alone, but the beam is {beam}: pass --beam 1"
            )


def length_limit(source_length: int, max_len_a: float, max_len_b: int, positions: int) -> int:
    """The most tokens that an output may have before its end-of-sentence token."""
    return int(min(max_len_a * source_length + max_len_b, positions - 1))


@dataclass(frozen=True, kw_only=True)
class DecodeOptions(SearchOptions):
    """All that one call of `Translator.translate` can choose. A depth of None means all layers."""

    encoder_depth: int | None = None
    decoder_depth: int | None = None
    decode_thoughts: int | None = None
    max_len_a: float | None = None
    max_len_b: int | None = None
    batch_size: int = 64
    exit_policy: str | None = None
    exit_thresholds: Thresholds | None = None
    policy_file: str | os.PathLike[str] | Policy | None = None
    seed: int | None = None
    shortlist: str | os.PathLike[str] | Literal[False] | None = None
    draft_depth: int | None = None
    draft_tokens: int | None = None
    nbest: int | None = None
    split_sentences: bool = True
    bare: bool = False
    glossary: str | os.PathLike[str] | Mapping[str, str | None] | None = None

    @property
    def draft(self) -> Draft | None:
        return Draft.from_flags(self.draft_depth, self.draft_tokens)

    def policy(self) -> Policy:
        policy = Policy.from_flags(self)
        if self.seed is not None and policy.exit_policy != "random" and not self.sampling:
            raise DepthplugError(
                f"--seed {self.seed} has no effect without --exit-policy random or --sampling"
            )
        return policy

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.draft is not None:
            self.draft.check_beam(self.beam)
            if self.sampling:
                raise DepthplugError("--draft-depth serves greedy search alone, not --sampling")
        if self.bare and self.glossary is not None:
            raise DepthplugError("--glossary has no effect with --bare")
        check_at_least("batch_size", self.batch_size, 1)
        if self.max_len_b is not None:
            check_at_least("max_len_b", self.max_len_b, 0)
        if self.max_len_a is not None:
            check_between("max_len_a", self.max_len_a, 0, 1e6)
        if self.nbest is not None:
            self.check_nbest(self.nbest)

    @property
    def has_own_limit(self) -> bool:
        return self.max_len_a is not None or self.max_len_b is not None

    def limit(self, source_length: int, positions: int) -> int:
        """One output's length limit. Without flags: fairseq's 200, or twice a long source."""
        if not self.has_own_limit:
            return length_limit(source_length, 0, max(200, 2 * source_length), positions)
        constant = 200 if self.max_len_b is None else self.max_len_b
        if self.max_len_a:  # One very short line must not make --min-len impossible.
            constant = max(constant, self.min_len - int(self.max_len_a * source_length))
        return length_limit(source_length, self.max_len_a or 0, constant, positions)
