"""The open hypotheses of a running batch, as tensors that each step changes in place."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.kernels import native
from depthplug.nn.cache import ALIGNMENT, bucket
from depthplug.nn.rows import to_device
from depthplug.search.ngrams import block_repeated_ngrams
from depthplug.search.options import SearchOptions
from depthplug.search.sampling import drawn, uniform
from depthplug.search.scorers import log_probabilities

_FREE = -1
_FOR_C = struct.Struct("18qd")  # the `Beams` of csrc/beams.c, which has these in this order:
_TENSORS = "lengths limits prefixes tokens parents ranks ended history totals log"


class Symbols(NamedTuple):
    """The indices of the special tokens."""

    pad: int
    eos: int
    unk: int


class Beams:
    """A step reads nothing back from the device. On a CPU, a C kernel does its arithmetic.

    Attributes:
        lengths: (rows, 1), the position of the newest tokens.
        tokens, totals: (rows, beam), each hypothesis's newest token and log-probability.
            An unused place has minus infinity, and so has every place of a row that is done.
        parents: (rows, beam), the place that each had a step earlier.
        ranks: (rows, beam), its place among the newest candidates.
        ended: (rows,), how many outputs have ended.
        history: that of `Places`.
        written: likewise each hypothesis's tokens, if n-grams must not repeat.
        seeds: (rows, 1), for sampling.
        log: (rows, steps, candidates, 4), each step's best candidates with their total, token,
            exit, and the rank of their parent.
        room: the most steps that a sentence can take before the next `reserve`.
    """

    def __init__(
        self, rows: int, symbols: Symbols, options: SearchOptions, device: torch.device
    ) -> None:
        self._symbols, self._options, beam = symbols, options, options.beam
        # Twice the beam, as up to half may end in a step. A beam of 1 that ends is done.
        self._count = 2 * beam if beam > 1 else 1
        self._unkpen = math.inf if options.unkpen is None else options.unkpen
        self.tokens = torch.zeros(rows, beam, dtype=torch.long, device=device)
        zeros, self.room = self.tokens.new_zeros, 0
        self.lengths, self.limits, self.ended = zeros(rows, 1), zeros(rows, 1), zeros(rows)
        self.parents, self.ranks = zeros(rows, beam), zeros(rows, beam)
        self.prefixes = torch.full_like(self.limits, _FREE)
        self.totals = torch.full_like(self.tokens, -torch.inf, dtype=torch.float32)
        self.log = self.totals.new_empty(rows, 0, self._count, 4)
        self.history = zeros(rows, beam, 0)
        self.written = zeros(rows, beam, 0) if options.no_repeat_ngram_size else None
        self.seeds = zeros(rows, 1) if options.sampling else None
        self._for_c = b""

    @property
    def tensors(self) -> list[Tensor]:
        own = [getattr(self, name) for name in _TENSORS.split()]
        return [*own, *(one for one in (self.written, self.seeds) if one is not None)]

    def reserve(self, steps: int) -> None:
        if steps > self.room:
            self.room, self._for_c = bucket(steps, ALIGNMENT), b""
            more = 0, self.room + 1 - self.log.size(1)
            self.log, self.history = F.pad(self.log, (0, 0, 0, 0, *more)), F.pad(self.history, more)
            self.written = None if self.written is None else F.pad(self.written, more)

    def admit(
        self,
        rows: list[int],
        start: int,
        limits: Sequence[int],
        prefixes: Sequence[Sequence[int]],
        seeds: Sequence[int] = (),
    ) -> None:
        """As `BeamSearch.admit`, where the decoder reads `start` first."""
        device, width = self.tokens.device, max(self.prefixes.size(1), 1 + max(map(len, prefixes)))
        if (more := width - self.prefixes.size(1)) > 0:
            self.prefixes, self._for_c = F.pad(self.prefixes, (0, more), value=_FREE), b""
        places = to_device(rows, device)
        self.prefixes[places] = to_device(
            [[*x, *[_FREE] * (width - len(x))] for x in prefixes], device
        )
        self.limits[places] = to_device([[one] for one in limits], device)
        for tensor, value in (self.lengths, 0), (self.ended, 0), (self.tokens, start):
            tensor.index_fill_(0, places, value)
        self.totals.select(1, 0).index_fill_(0, places, 0)
        if self._options.beam > 1:
            self.history[places, :, 0] = torch.arange(self._options.beam, device=device)
        if self.written is not None:
            self.written.index_fill_(0, places, start)
        if self.seeds is not None:
            self.seeds[places] = to_device([[one] for one in seeds or rows], device)

    def close(self, rows: list[int]) -> None:
        """They are done from now on."""
        self.totals.index_fill_(0, to_device(rows, self.totals.device), -torch.inf)

    def are_done(self) -> list[bool]:
        """For each row. It waits for the device."""
        return [one[0] == -math.inf for one in self.totals.tolist()]

    def logs(self, rows: list[int]) -> list[list[list[list[float]]]]:
        """Of some rows that are done. It waits for the device."""
        lengths, log = self.lengths.tolist(), self.log
        if not log.is_cpu:
            log = log[to_device(rows, log.device)].cpu()
        places = rows if log is self.log else range(len(rows))
        return [log[x, : lengths[y][0] + 1].tolist() for x, y in zip(places, rows, strict=True)]

    def advance(
        self, logits: Tensor, exits: Tensor | int, rows: Tensor | None, types: Tensor | None
    ) -> int | None:
        """Extend the beams. Returns how many of the sentences are done, if that is known for free.

        Args:
            logits: (sentences, hypotheses, columns), for the first places of each beam.
            exits: (sentences, hypotheses) in fp32, or that of all.
            rows: (sentences,), unless they are all in order.
            types: (columns,), unless they are all in order. They start with the special ones.
        """
        written, done = self.written, None
        by_c = native.supports(logits) and self.tokens.is_cpu
        if self._is_normalised or not by_c:
            logits = log_probabilities(logits)
        if written is not None:
            ending, size = (
                logits[:, :, self._symbols.eos].clone(),
                self._options.no_repeat_ngram_size,
            )
            own, lengths = (x if rows is None else x[rows] for x in (written, self.lengths))
            block_repeated_ngrams(logits, own[:, : logits.size(1)], lengths, size, types)
            logits[:, :, self._symbols.eos] = ending  # It is the start symbol too, but no repeat.
        if self.seeds is not None:
            self._keep_drawn(logits[:, 0], self.seeds, rows, types)
        if by_c:
            done = self._advance_by_c(logits.contiguous(), exits, rows, types)
        else:
            if isinstance(exits, int):
                exits = torch.full_like(logits[:, :, 0], exits, dtype=torch.float32)
            if rows is not None:
                logits, exits = (_spread(one, rows, len(self.tokens)) for one in (logits, exits))
            self._extend(*self._candidates(logits, types), exits)
        if written is not None:
            written.copy_(written.take_along_dim(self.parents[:, :, None], dim=1))
            written.scatter_(
                2, self.lengths.expand_as(self.tokens)[..., None], self.tokens[..., None]
            )
        return done

    @property
    def _is_normalised(self) -> bool:
        """Whether tokens are forbidden in PyTorch, which must come after the softmax."""
        return self.written is not None or self.seeds is not None

    def _forced(self) -> Tensor:
        """(rows, 1), the token that must come next, if any."""
        forced = self.prefixes.gather(1, self.lengths.clamp(max=self.prefixes.size(1) - 1))
        return forced.masked_fill(self.lengths >= self.limits, self._symbols.eos)

    def _keep_drawn(
        self, scores: Tensor, seeds: Tensor, rows: Tensor | None, types: Tensor | None
    ) -> None:
        """Forbid all but one of the (sentences, columns) log-probabilities, if none is forced."""
        (pad, eos, unk), allowed = self._symbols, scores.clone()
        by_row = seeds, self.lengths, self._forced()
        seeds, lengths, forced = (one if rows is None else one[rows] for one in by_row)
        allowed.select(1, pad).fill_(-torch.inf)
        allowed.select(1, unk).sub_(self._unkpen)
        allowed.narrow(1, eos, 1).masked_fill_(lengths < self._options.min_len, -torch.inf)
        columns = torch.arange(scores.size(1), device=scores.device)
        order = columns if types is None else types.argsort()  # so that all devices draw alike
        chosen = order.take(drawn(allowed[:, order], uniform(seeds, lengths), self._options))
        scores.masked_fill_((columns != chosen) & (forced == _FREE), -torch.inf)

    def _candidates(self, scores: Tensor, types: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The (rows, candidates) totals, parents and tokens of the best that are allowed."""
        (pad, eos, unk), (_, hypotheses, size) = self._symbols, scores.shape
        forced = self._forced()
        types = torch.arange(size, device=scores.device) if types is None else types
        unwanted = (types == eos) & (self.lengths < self._options.min_len)
        if self._unkpen == math.inf:
            unwanted |= types == unk
        elif self._unkpen:
            scores.select(2, unk).sub_(self._unkpen)
        forbidden = torch.where(forced == _FREE, unwanted, types != forced)
        forbidden.select(1, pad).fill_(True)
        scores.add_(self.totals[:, :hypotheses, None]).masked_fill_(forbidden[:, None], -torch.inf)
        totals, places = scores.flatten(1).topk(min(self._count, hypotheses * size))
        if missing := self._count - totals.size(1):
            totals = F.pad(totals, (0, missing), value=-torch.inf)
            places = F.pad(places, (0, missing))
        totals = totals.float().nan_to_num(-torch.inf, 0, -torch.inf)
        return totals, places // size, types.take(places % size)

    def _extend(self, totals: Tensor, parents: Tensor, tokens: Tensor, exits: Tensor) -> None:
        beam, ends = self._options.beam, tokens == self._symbols.eos
        entries = totals, tokens, exits.gather(1, parents), self.ranks.gather(1, parents)
        # A row that was done writes to the log's spare step.
        steps = self.lengths.masked_fill(self.totals[:, :1].isneginf(), self.room)
        entry = torch.stack(entries, dim=2)[:, None]
        self.log.scatter_(1, steps[:, :, None, None].expand_as(entry), entry)
        self.ended.add_((ends & (totals > -torch.inf))[:, :beam].sum(dim=1))
        going_on = totals.masked_fill(ends | (self.ended >= beam)[:, None], -torch.inf)
        torch.topk(going_on, beam, out=(self.totals, self.ranks))
        torch.gather(tokens, 1, self.ranks, out=self.tokens)
        torch.gather(parents, 1, self.ranks, out=self.parents)
        self.lengths.add_(self.totals[:, :1] > -torch.inf)
        if beam > 1:
            slots = torch.arange(beam, device=tokens.device).add(self.lengths, alpha=beam)[
                ..., None
            ]
            earlier = self.history.gather(1, self.parents[:, :, None].expand_as(self.history))
            newest = self.lengths[:, :, None].expand_as(slots)
            torch.scatter(earlier, 2, newest, slots, out=self.history)

    def _advance_by_c(
        self, logits: Tensor, exits: Tensor | int, rows: Tensor | None, types: Tensor | None
    ) -> int:
        (count, beam), (sentences, hypotheses, columns) = self.tokens.shape, logits.shape
        if not self._for_c:
            sizes = beam, self._count, self.log.size(1), self.prefixes.size(1)
            parts = (getattr(self, name).data_ptr() for name in _TENSORS.split())
            rules = *self._symbols, self._options.min_len
            self._for_c = _FOR_C.pack(*sizes, *rules, *parts, self._unkpen)
        if (
            sentences != (count if rows is None else rows.size(0))
            or not (hypotheses <= beam and columns > max(self._symbols))
            or not (types is None or types.shape == (columns,))
            or not (isinstance(exits, int) or exits.shape == (sentences, hypotheses))
        ):
            raise RuntimeError("the logits or the exits do not fit the beams")
        exits = exits if isinstance(exits, int) else exits.float().contiguous()
        depths = (0, exits) if isinstance(exits, int) else (exits.data_ptr(), 0)
        lists = 0 if rows is None else rows.data_ptr(), 0 if types is None else types.data_ptr()
        given = logits.data_ptr(), sentences, hypotheses, columns, self._is_normalised
        return int(native.required().advance(self._for_c, *given, *lists, *depths))


def _spread(some: Tensor, rows: Tensor, count: int) -> Tensor:
    return some.new_zeros(count, *some.shape[1:]).index_copy_(0, rows, some)
