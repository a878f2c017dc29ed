"""The one beam search. Greedy search is beam 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from depthplug.base.errors import DepthplugError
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
        drafts: how many drafted tokens were accepted, and how many were checked.
    """

    tokens: list[int]
    totals: list[float]
    score: float
    exits: list[int] = field(default_factory=list)
    encoder_depth: int | None = None
    drafts: tuple[int, int] = (0, 0)


_Trail: TypeAlias = "tuple[int, float, int, _Trail] | None"
"""A hypothesis: its last token, total and exit, and what came before.

A step's few numbers cost less in Python than in as many tensor operations.
"""


class _Beam(NamedTuple):
    """A sentence's open hypotheses, and the place of each one's parent in the last beam."""

    trails: list[_Trail]
    tokens: list[int]
    totals: list[float]
    parents: list[int]


def _hypothesis(trail: _Trail, score: float) -> Hypothesis:
    tokens, totals, exits = [], [], []
    while trail is not None:
        token, total, depth, trail = trail
        tokens.append(token)
        totals.append(total)
        exits.append(depth)
    return Hypothesis(tokens[::-1], totals[::-1], score, exits[::-1])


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
        tokens = start[:, None]
        totals = torch.zeros_like(tokens, dtype=torch.float32)
        history = tokens[:, :, None] if self._options.no_repeat_ngram_size else None
        beams = [_Beam([None], [], [], []) for _ in self._open]
        for step in range(max(self._limits) + 1):
            totals, parents, tokens = self._best_candidates(tokens, totals, history, step)
            beams = self._extend(beams, totals, parents, tokens, step)
            rows = _fill_gaps(len(beams), [row for row, one in enumerate(beams) if not one.trails])
            if not rows:
                break
            kept = None
            if len(rows) < len(beams):
                self._open, beams = [self._open[row] for row in rows], [beams[row] for row in rows]
                kept = start.new_tensor(rows)
            greedy = self._options.beam == 1
            if kept is not None or not greedy:  # Else the candidates are the beams.
                tokens = start.new_tensor([one.tokens for one in beams])
                parents = start.new_tensor([one.parents for one in beams])
                totals = totals.new_tensor([one.totals for one in beams])
            self._scorer.reorder(kept, None if greedy else parents)
            if history is not None:
                history = history if kept is None else history[kept]
                history = history.take_along_dim(parents[:, :, None], dim=1)
                history = torch.cat([history, tokens[:, :, None]], dim=2)

        if not all(self._finished):
            raise DepthplugError(
                "the search found no output with a finite score: the model gives NaN "
                "(try --precision fp32), or the search options forbid every token"
            )
        return [sorted(found, key=lambda one: -one.score) for found in self._finished]

    def _best_candidates(
        self, tokens: Tensor, totals: Tensor, history: Tensor | None, step: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run the model on (sentences, hypotheses) tokens, and return what `best_candidates` does.

        The scores end with this call, so the next step reuses their memory. With two alive, the
        allocator often returns them to the system, and fresh pages cost as much as the classifier.
        """
        beam = self._options.beam
        scores = self._scorer.step(tokens, self._options.temperature)
        self._apply_rules(scores, history, step)
        # Twice the beam, as up to half may end here. A beam of 1 that ends is done.
        count = min(2 * beam if beam > 1 else 1, scores.size(1) * scores.size(2))
        return best_candidates(scores, totals, count)

    def _apply_rules(self, scores: Tensor, history: Tensor | None, step: int) -> None:
        """Edit (sentences, hypotheses, types) `scores` in place."""
        options, (pad, eos, unk) = self._options, self._symbols
        scores.select(2, pad).fill_(-torch.inf)
        if history is not None:
            ending = scores[:, :, eos].clone()
            block_repeated_ngrams(scores, history, options.no_repeat_ngram_size)
            scores[:, :, eos] = ending  # The start symbol is the same token, but no repeat.

        forced = {}
        for row, sentence in enumerate(self._open):
            if step >= self._limits[sentence]:
                forced[row] = eos
            elif step < len(self._prefixes[sentence]):
                forced[row] = self._prefixes[sentence][step]
        free = [row for row in range(len(scores)) if row not in forced] if forced else ...
        if options.unkpen is None:
            scores.select(2, unk)[free] = -torch.inf
        elif options.unkpen:
            scores[:, :, unk] -= options.unkpen
        if step < options.min_len:
            scores.select(2, eos)[free] = -torch.inf
        if forced:
            rows, tokens = torch.tensor([list(forced), list(forced.values())], device=scores.device)
            force_tokens(scores, rows, tokens)

    def _extend(
        self, beams: list[_Beam], totals: Tensor, parents: Tensor, tokens: Tensor, step: int
    ) -> list[_Beam]:
        """The next beams, from (sentences, count) candidates. That of a done sentence is empty.

        The candidates that end within the beam are kept as outputs.
        """
        size, eos = self._options.beam, self._symbols.eos
        width = min(size, tokens.size(1))
        penalty = 1.0 if self._options.unnormalized else (step + 1) ** self._options.lenpen
        exits = self._scorer.exits
        depths = [[exits] * size] * len(beams) if isinstance(exits, int) else exits.tolist()
        by_row = zip(totals.tolist(), parents.tolist(), tokens.tolist(), strict=True)
        extended = []
        for sentence, old, depth, candidates in zip(self._open, beams, depths, by_row, strict=True):
            found, new = self._finished[sentence], _Beam([], [], [], [])
            for rank, (total, parent, token) in enumerate(zip(*candidates, strict=True)):
                if not total > -math.inf:
                    continue
                trail = token, total, depth[parent], old.trails[parent]
                if token != eos:
                    _add(new, trail, token, total, parent)
                    if len(new.trails) == width:
                        break
                elif rank < size and len(found) < size:
                    found.append(_hypothesis(trail, total / penalty))
            if found and step < len(self._prefixes[sentence]):
                # A prefix that is a whole output fills the n-best list.
                found *= size // len(found)
            if len(found) == size:
                new.trails.clear()
            while 0 < len(new.trails) < width:  # These fill the tensors, and can never win.
                _add(new, None, new.tokens[0], -math.inf, new.parents[0])
            extended.append(new)
        return extended


def _add(beam: _Beam, trail: _Trail, token: int, total: float, parent: int) -> None:
    beam.trails.append(trail)
    beam.tokens.append(token)
    beam.totals.append(total)
    beam.parents.append(parent)


def _fill_gaps(count: int, gaps: list[int]) -> list[int]:
    """Rows 0..count-1 without the ascending `gaps`, in an order that moves the fewest."""
    rows = list(range(count))
    for gap in reversed(gaps):
        rows[gap] = rows[-1]
        rows.pop()
    return rows
