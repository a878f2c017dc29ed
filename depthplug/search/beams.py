"""The open hypotheses of a batch, as tensors that each step changes in place."""

import ctypes
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.kernels import native
from depthplug.nn.rows import sent
from depthplug.search.ngrams import block_repeated_ngrams
from depthplug.search.options import SearchOptions
from depthplug.search.scorers import log_probabilities

_FREE = -1
_FOR_C = struct.Struct("19qd")  # the `Beams` of csrc/beams.c, which has these in this order:
_FOR_C_BY_SENTENCE = "places", "limits", "prefixes", "tokens", "parents", "ranks", "ended", "totals"
_BY_SENTENCE = *_FOR_C_BY_SENTENCE, "history"


class Symbols(NamedTuple):
    """The indices of the special tokens."""

    pad: int
    eos: int
    unk: int


class Beams:
    """A step reads nothing back from the device. On a CPU, a C kernel does its arithmetic.

    Attributes:
        tokens, totals: (sentences, beam), each hypothesis's newest token and log-probability.
            An unused place has minus infinity, and so has every place of a sentence that is done.
        parents: (sentences, beam), the place that each had a step earlier.
        ranks: (sentences, beam), its place among the newest candidates.
        ended: (sentences,), how many outputs have ended.
        places: (sentences,), the place of each in the batch as it was at the start.
        log: (batch, steps, candidates, 4), each step's best candidates with their total, token,
            exit, and the rank of their parent.
    """

    def __init__(
        self,
        start: Tensor,
        symbols: Symbols,
        options: SearchOptions,
        limits: Sequence[int],
        prefixes: Sequence[Sequence[int]],
        steps: int,
    ) -> None:
        self._symbols, self._options = symbols, options
        sentences, beam, longest = len(start), options.beam, max(map(len, prefixes))
        # Twice the beam, as up to half may end in a step. A beam of 1 that ends is done.
        self._count = 2 * beam if beam > 1 else 1
        self._unkpen = math.inf if options.unkpen is None else options.unkpen
        self.step, self.ended = start.new_zeros(1), start.new_zeros(sentences)
        self.places = sent(range(sentences), start.device)
        self.limits = sent(limits, start.device)
        forced = [x for one in prefixes for x in (*one, *[_FREE] * (longest + 1 - len(one)))]
        self.prefixes = sent(forced, start.device).view(sentences, -1)
        self.tokens = start.new_empty(sentences, beam).copy_(start.view(-1, 1))
        self.parents, self.ranks = torch.zeros_like(self.tokens), torch.zeros_like(self.tokens)
        self.totals = torch.full_like(self.tokens, -torch.inf, dtype=torch.float32)
        self.totals.select(1, 0).zero_()
        self.log = self.totals.new_empty(sentences, steps, self._count, 4)
        size = (steps + 1) * bool(options.no_repeat_ngram_size)
        self.history = start.new_empty(sentences, beam, size).copy_(start.view(-1, 1, 1))
        self._for_c: ctypes.Array[ctypes.c_char] | None = None

    @property
    def tensors(self) -> list[Tensor]:
        return [self.step, self.log, *(getattr(self, name) for name in _BY_SENTENCE)]

    def select(self, sentences: Tensor) -> None:
        for name in _BY_SENTENCE:
            setattr(self, name, getattr(self, name).index_select(0, sentences))
        self._for_c = None

    def are_done(self) -> list[bool]:
        """It waits for the device."""
        return [one == -math.inf for one in self.totals.select(1, 0).tolist()]

    def advance(self, logits: Tensor, exits: Tensor | int) -> int | None:
        """Extend the beams. Returns how many sentences are done, if that is known for free.

        Args:
            logits: (sentences, hypotheses, types), for the first places of each beam.
            exits: (sentences, hypotheses), or that of all.
        """
        size, done = self._options.no_repeat_ngram_size, None
        by_c = native.serves(logits) and self.tokens.is_cpu
        if size or not by_c:
            logits = log_probabilities(logits)
        if size:
            ending = logits[:, :, self._symbols.eos].clone()
            block_repeated_ngrams(logits, self.history[:, : logits.size(1)], self.step, size)
            logits[:, :, self._symbols.eos] = ending  # It is the start symbol too, but no repeat.
        if by_c:
            done = self._advance_by_c(logits.contiguous(), bool(size), exits)
        else:
            self._extend(*self._candidates(logits), exits)
        if size:
            self.history.copy_(self.history.take_along_dim(self.parents[:, :, None], dim=1))
            self.history.index_copy_(2, self.step, self.tokens[:, :, None])
        return done

    def _candidates(self, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The (sentences, candidates) totals, parents and tokens of the best that are allowed."""
        (pad, eos, unk), (_, hypotheses, size) = self._symbols, scores.shape
        forced = self.prefixes.index_select(1, self.step.clamp(max=self.prefixes.size(1) - 1))
        forced = forced.masked_fill(self.step >= self.limits[:, None], eos)
        types = torch.arange(size, device=scores.device)
        unwanted = (types == eos) & (self.step < self._options.min_len)
        if self._unkpen == math.inf:
            unwanted |= types == unk
        elif self._unkpen:
            scores.select(2, unk).sub_(self._unkpen)
        forbidden = torch.where(forced == _FREE, unwanted, types != forced) | (types == pad)
        scores.add_(self.totals[:, :hypotheses, None]).masked_fill_(forbidden[:, None], -torch.inf)
        totals, places = scores.flatten(1).topk(min(self._count, hypotheses * size))
        if missing := self._count - totals.size(1):
            totals, places = (
                F.pad(totals, (0, missing), value=-torch.inf),
                F.pad(places, (0, missing)),
            )
        return totals.float().nan_to_num(-torch.inf, 0, -torch.inf), places // size, places % size

    def _extend(self, totals: Tensor, parents: Tensor, tokens: Tensor, exits: Tensor | int) -> None:
        beam, ends, real = self._options.beam, tokens == self._symbols.eos, totals > -torch.inf
        depths = (
            torch.full_like(tokens, exits) if isinstance(exits, int) else exits.gather(1, parents)
        )
        entries = [
            totals,
            *(one.float() for one in (tokens, depths, self.ranks.gather(1, parents))),
        ]
        self.log.flatten(0, 1).index_copy_(
            0, self.places * self.log.size(1) + self.step, torch.stack(entries, dim=2)
        )
        self.ended.add_((ends & real)[:, :beam].sum(dim=1))
        closed = ends | ~real | (self.ended >= beam)[:, None]
        self.ranks.copy_(closed.to(torch.uint8).argsort(dim=1, stable=True)[:, :beam])
        self.totals.copy_(totals.masked_fill(closed, -torch.inf).gather(1, self.ranks))
        self.tokens.copy_(tokens.gather(1, self.ranks))
        self.parents.copy_(parents.gather(1, self.ranks))
        self.step.add_(1)

    def _advance_by_c(self, logits: Tensor, normalised: bool, exits: Tensor | int) -> int:
        (sentences, beam), (rows, hypotheses, types) = self.tokens.shape, logits.shape
        if self._for_c is None:
            sizes = sentences, beam, self._count, self.log.size(1), self.prefixes.size(1)
            parts = self.step, *(getattr(self, name) for name in _FOR_C_BY_SENTENCE), self.log
            rules = *self._symbols, self._options.min_len
            words = _FOR_C.pack(*sizes, *rules, *(one.data_ptr() for one in parts), self._unkpen)
            self._for_c = ctypes.create_string_buffer(words)
        fits = rows == sentences and hypotheses <= beam and types > max(self._symbols)
        if not fits or not (isinstance(exits, int) or exits.shape == (rows, hypotheses)):
            raise RuntimeError("the logits or the exits do not fit the beams")
        exits = exits if isinstance(exits, int) else exits.long().contiguous()
        depths = (0, exits) if isinstance(exits, int) else (exits.data_ptr(), 0)
        given = logits.data_ptr(), hypotheses, types, normalised
        return int(native.required().advance(ctypes.addressof(self._for_c), *given, *depths))
