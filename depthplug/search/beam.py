"""The one beam search. Greedy search is beam 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.errors import DepthplugError
from depthplug.search.candidates import best_candidates
from depthplug.search.options import SearchOptions
from depthplug.search.rules import block_repeated_ngrams, force_tokens
from depthplug.search.scorers import Scorer


class Symbols(NamedTuple):
    """The indices of the special tokens."""

    pad: int
    eos: int
    unk: int


@dataclass(frozen=True)
class Hypothesis:
    """A finished output.

    Attributes:
        tokens: ends with the end-of-sentence token.
        totals: the log-probability of the output up to each token.
        score: the last total, after the length penalty.
        exits: the decoder depth that predicted each token.
    """

    tokens: list[int]
    totals: list[float]
    score: float
    exits: list[int] = field(default_factory=list)
    encoder_depth: int | None = None


class _Beams(NamedTuple):
    """Open hypotheses: their tokens, running totals and exits, each (sentences, hypotheses, time).

    Time 0 is the start symbol, with total 0. At a fixed depth, `exits` is that number.
    """

    tokens: Tensor
    totals: Tensor
    exits: Tensor | int

    def each(self, function: Callable[[Tensor], Tensor]) -> "_Beams":
        exits = self.exits if isinstance(self.exits, int) else function(self.exits)
        return _Beams(function(self.tokens), function(self.totals), exits)

    def select(self, hypotheses: Tensor) -> "_Beams":
        """Keep or repeat the (sentences, new hypotheses) old ones."""
        rows = hypotheses[:, :, None].expand(-1, -1, self.tokens.size(2))
        return self.each(lambda part: part.gather(1, rows))

    def extended(
        self, parents: Tensor, tokens: Tensor, totals: Tensor, exits: Tensor | int
    ) -> "_Beams":
        """Continue the hypotheses `parents`.

        `exits` is the scorer's. The other arguments are (sentences, new hypotheses).
        """

        def append(history: Tensor, newest: Tensor) -> Tensor:
            return torch.cat([history, newest[:, :, None]], dim=2)

        old = self.select(parents)
        if not isinstance(exits, int):
            earlier = torch.zeros_like(old.tokens) if isinstance(old.exits, int) else old.exits
            exits = append(earlier, exits.gather(1, parents))
        return _Beams(append(old.tokens, tokens), append(old.totals, totals), exits)

    def finished(self, row: int, rank: int, score: float) -> Hypothesis:
        tokens, totals = self.tokens[row, rank, 1:].tolist(), self.totals[row, rank, 1:].tolist()
        if isinstance(self.exits, int):
            return Hypothesis(tokens, totals, score, [self.exits] * len(tokens))
        return Hypothesis(tokens, totals, score, self.exits[row, rank, 1:].tolist())


class BeamSearch:
    """A search over one batch.

    A sentence is done when `beam` hypotheses have ended, or at its length limit. It then leaves
    the batch, and the last row takes its place, so that few cached keys move.
    """

    def __init__(
        self,
        scorer: Scorer,
        symbols: Symbols,
        options: SearchOptions,
        limits: Sequence[int],
        prefixes: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """
        Args:
            limits: for each sentence, the most tokens before the end-of-sentence token.
            prefixes: for each sentence, the tokens that its output must start with.
        """
        if options.min_len > min(limits):
            raise DepthplugError(
                f"--min-len {options.min_len} is above the length limit of {min(limits)} "
                "that --max-len-a and --max-len-b give"
            )
        self._scorer = scorer
        self._symbols = symbols
        self._options = options
        self._limits = limits
        self._prefixes = prefixes or [()] * len(limits)
        self._open = list(range(len(limits)))  # the sentence in each row
        self._finished: list[list[Hypothesis]] = [[] for _ in limits]

    def run(self, start: Tensor) -> list[list[Hypothesis]]:
        """Search from the (sentences,) start symbols. Each sentence's outputs come best first."""
        beam, eos = self._options.beam, self._symbols.eos
        tokens = start[:, None, None]
        beams = _Beams(tokens, torch.zeros_like(tokens, dtype=torch.float32), 0)
        for step in range(max(self._limits) + 1):
            totals, parents, tokens = self._best_candidates(beams, step)
            candidates = beams.extended(parents, tokens, totals, self._scorer.exits)

            rows = self._collect(candidates, step)
            if not rows:
                break
            kept = None
            if len(rows) < len(self._open):
                self._open = [self._open[row] for row in rows]
                kept = start.new_tensor(rows)
                candidates = candidates.each(itemgetter(kept))
                parents = parents[kept]

            if beam == 1:
                beams = candidates
                self._scorer.reorder(kept, None)
            else:
                beams, places = _best_open(candidates, eos, beam)
                self._scorer.reorder(kept, parents.gather(1, places))

        if not all(self._finished):
            raise DepthplugError(
                "the search found no output with a finite score: the model gives NaN "
                "(try --precision fp32), or the search options forbid every token"
            )
        return [sorted(found, key=lambda one: -one.score) for found in self._finished]

    def _best_candidates(self, beams: _Beams, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """Run the model, and return what `best_candidates` does.

        The scores end with this call, so the next step reuses their memory. With two alive, the
        allocator often returns them to the system, and fresh pages cost as much as the classifier.
        """
        beam = self._options.beam
        scores = self._scorer.step(beams.tokens[:, :, -1], self._options.temperature)
        self._apply_rules(scores, beams.tokens, step)
        # Twice the beam, as up to half may end here. A beam of 1 that ends is done.
        count = min(2 * beam if beam > 1 else 1, scores[0].numel())
        return best_candidates(scores, beams.totals[:, :, -1], count)

    def _apply_rules(self, scores: Tensor, history: Tensor, step: int) -> None:
        """Edit (sentences, hypotheses, types) `scores` in place."""
        options, (pad, eos, unk) = self._options, self._symbols
        scores[:, :, pad] = -torch.inf
        if options.unkpen:
            scores[:, :, unk] -= options.unkpen
        if options.no_repeat_ngram_size:
            ending = scores[:, :, eos].clone()
            block_repeated_ngrams(scores, history, options.no_repeat_ngram_size)
            scores[:, :, eos] = ending  # The start symbol is the same token, but no repeat.

        forced = {}
        for row, sentence in enumerate(self._open):
            if step >= self._limits[sentence]:
                forced[row] = eos
            elif step < len(self._prefixes[sentence]):
                forced[row] = self._prefixes[sentence][step]
        if step < options.min_len:
            scores[[row for row in range(len(scores)) if row not in forced], :, eos] = -torch.inf
        if forced:
            rows, tokens = history.new_tensor([list(forced), list(forced.values())])
            force_tokens(scores, rows, tokens)

    def _collect(self, candidates: _Beams, step: int) -> list[int]:
        """Keep the candidates that end within the beam, and return the rows that go on."""
        beam, eos = self._options.beam, self._symbols.eos
        penalty = 1.0 if self._options.unnormalized else (step + 1) ** self._options.lenpen
        newest = candidates.tokens[:, :, -1].tolist()
        totals = candidates.totals[:, :, -1].tolist()
        done = []
        for row, sentence in enumerate(self._open):
            found, goes_on = self._finished[sentence], False
            for rank, (token, total) in enumerate(zip(newest[row], totals[row], strict=True)):
                if not total > -torch.inf:
                    continue
                if token != eos:
                    goes_on = True
                elif rank < beam and len(found) < beam:
                    found.append(candidates.finished(row, rank, total / penalty))
            if found and step < len(self._prefixes[sentence]):
                # A prefix that is a whole output fills the n-best list.
                found *= beam // len(found)
            if len(found) == beam or not goes_on:
                done.append(row)
        return _fill_gaps(len(self._open), done)


def _best_open(candidates: _Beams, eos: int, beam: int) -> tuple[_Beams, Tensor]:
    """The best `beam` candidates that have not ended, and their (sentences, beam) ranks."""
    ended = candidates.tokens[:, :, -1].eq(eos)
    candidates.totals[:, :, -1].masked_fill_(ended, -torch.inf)
    places = ended.to(torch.uint8).argsort(dim=1, stable=True)[:, :beam]
    return candidates.select(places), places


def _fill_gaps(count: int, gaps: list[int]) -> list[int]:
    """Rows 0..count-1 without the ascending `gaps`, in an order that moves the fewest."""
    rows = list(range(count))
    for gap in reversed(gaps):
        rows[gap] = rows[-1]
        rows.pop()
    return rows
