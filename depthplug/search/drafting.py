"""Self-speculative decoding: a shallow exit guesses, and the layers above check in one pass."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import takewhile
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.kernels.graphs import Lease
from depthplug.nn.cache import ALIGNMENT, Places, bucket
from depthplug.nn.context import Context, Source
from depthplug.nn.decoder import Decoder
from depthplug.nn.ops import ops
from depthplug.nn.residuals import Stream
from depthplug.nn.rows import to_device
from depthplug.nn.stack import compiled
from depthplug.search.classifier import Classifier
from depthplug.search.exit_rules import ExitRule
from depthplug.search.scorers import Scorer, tempered

LEAST_CHANCE = 0.3
"""A round makes no further guess once the draft gives its path less than this."""


class _Answer(NamedTuple):
    """Full depth's scores for what follows `token`, their `best`, and the draft's `guess` at it."""

    token: int
    scores: Tensor
    best: int
    guess: int | None


@dataclass
class _Sentence:
    """Its `queue` starts after the search's `steps`, of which the last was on the token `latest`.

    The rest counts the guesses so far.
    """

    queue: deque[_Answer] = field(default_factory=deque)
    latest: int | None = None
    steps: int = 0
    right: int = 0
    checked: int = 0


class _Static(NamedTuple):
    """By row: what a round's graph reads, what it writes, and what the search's graph reads."""

    starts: Tensor
    paths: Tensor
    logits: Tensor
    scores: Tensor


@compiled
def _draft(
    drafter: Decoder,
    tokens: Tensor,
    positions: Tensor,
    context: Context,
    shared: int,
    guesses: bool,
) -> tuple[Stream, Tensor | None]:
    """The stream above the `shared` layers, and if it `guesses` the draft's exit."""
    stream = drafter.run(drafter.embed_step(tokens, positions), context, shared, 0)
    if not guesses:
        return stream, None
    with ops().roughly():  # Guesses need not be exact, and their time is that of reading weights.
        return stream, drafter.exit_from(stream, context._replace(loop=1), drafter.depth, shared)


class Drafting(Scorer):
    """A scorer for greedy search that works ahead of it.

    Each sentence has a queue of answers along its likeliest path. When one queue is empty, a round
    extends them all, each by as many tokens as the draft got right, and one more. If the search
    takes another token, as its rules may make it, that sentence is rolled back. So the search only
    ever sees the scores of full depth.
    """

    def __init__(self, classifier: Classifier, rows: int, drafter: Decoder, guesses: int) -> None:
        """`drafter` is the view of the decoder that makes at most so many `guesses` a round."""
        routes = zip(drafter.route, classifier.decoder.route, strict=False)
        self._shared = sum(takewhile(bool, (one is other for one, other in routes)))
        cache = classifier.decoder.new_cache(rows, second=drafter.route[self._shared :])
        super().__init__(classifier, cache)
        self._guesser, self._guesses = Classifier(drafter, classifier.columns, rough=True), guesses
        self.ahead = guesses
        self._eos = drafter.dictionary.eos()
        self._running: list[_Sentence] = []
        self._by_row: dict[int, _Sentence] = {}
        # By the guess's place. The kernels can repeat a call on the same tensors.
        self._inputs: dict[int, tuple[Tensor, Places]] = {}
        self._static: _Static | None = None

    def admit(self, rows: list[int], source: Source, rule: ExitRule | None) -> None:
        super().admit(rows, source, rule)
        for one in self._running if self._classifier.columns else ():
            one.queue.clear()  # Its scores are of other columns.
        self._by_row |= (new := {row: _Sentence() for row in rows})
        self._running += new.values()
        self._inputs.clear()

    def keep(self, sentences: list[int]) -> None:
        self._running = [self._running[one] for one in sentences]
        self._inputs.clear()

    def drafts(self, row: int) -> tuple[int, int]:
        return self._by_row[row].right, self._by_row[row].checked

    def for_graph(self) -> tuple[Hashable, list[Tensor]]:
        if self._static is None:
            like, count, types = self.cache.mask, self._guesses + 1, len(self._decoder.dictionary)
            starts, paths = (like.new_zeros(len(like), x, dtype=torch.long) for x in (4, count))
            logits, scores = (like.new_zeros(len(like), x, types) for x in (count, 1))
            self._static = _Static(starts, paths, logits, scores)
        return None, [*self.cache.tensors, *self._static]

    def prepare(self, tokens: Tensor, rows: list[int], lease: Lease) -> None:
        """A round is a graph of its own, which makes every guess, and for all rows."""
        static, every = self._static, tokens.tolist()
        assert static is not None
        newest, places = [every[row][0] for row in rows], to_device(rows, tokens.device)
        if self._lacks_answers(newest):
            for one in self._running:  # So no queue runs beyond the cache.
                one.queue.clear()
            starts, longest, count = self._starts(newest)
            static.starts.zero_().index_copy_(0, places, starts)
            longest = min(bucket(longest + count, ALIGNMENT), self.cache.room) - count

            def whole_round() -> None:
                paths, logits = self._guess_and_check(static.starts, longest, count, None)
                static.paths[:, :count], static.logits[:, :count] = paths, logits

            lease.run((longest, count), whole_round)
            self._extend(static.paths[places, :count], static.logits[places, :count])
        static.scores.index_copy_(0, places, self._answers())

    def step(self, tokens: Tensor, places: Places) -> Tensor:
        if self._static is not None:
            return self._static.scores
        if self._lacks_answers(newest := [token for (token,) in tokens.tolist()]):
            self._extend(*self._guess_and_check(*self._starts(newest), places.rows))
        return self._answers()

    def _lacks_answers(self, newest: list[int]) -> bool:
        for one, token in zip(self._running, newest, strict=True):
            if one.queue and one.queue[0].token != token:
                one.queue.clear()
        return not all(one.queue for one in self._running)

    def _answers(self) -> Tensor:
        scores = []
        for one in self._running:
            answer, one.steps = one.queue.popleft(), one.steps + 1
            one.latest = answer.token
            one.right += answer.guess == answer.best
            one.checked += answer.guess is not None
            scores.append(answer.scores)
        return torch.stack(scores).unsqueeze(1) if len(scores) > 1 else scores[0].view(1, 1, -1)

    def _starts(self, newest: list[int]) -> tuple[Tensor, int, int]:
        """The first three arguments of `_guess_and_check`."""
        room, starts = self._decoder.config.max_positions, []
        for one, token in zip(self._running, newest, strict=True):
            before = one.queue[-1].token if one.queue else one.latest
            first = one.queue[-1].best if one.queue else token
            # A queue may run past the last position, but the search ends there.
            length = min(one.steps + len(one.queue), room - 1)
            starts.append([first if before is None else before, first, max(length - 1, 0), length])
        longest = max(one[3] for one in starts)
        count = min(self._guesses + 1, room - longest)
        return to_device(starts, self._decoder.device), longest, count

    def _extend(self, paths: Tensor, logits: Tensor) -> None:
        bests = self._types(logits.argmax(dim=2)).tolist()
        for one, path, own, best in zip(self._running, paths.tolist(), logits, bests, strict=True):
            for answer in map(_Answer, path, own, best, [*path[1:], None]):
                if one.queue and (answer.token != one.queue[-1].best or answer.token == self._eos):
                    break
                one.queue.append(answer)

    def _types(self, columns: Tensor) -> Tensor:
        types = self._classifier.types
        return columns if types is None else types.take(columns)

    def _guess_and_check(
        self, starts: Tensor, longest: int, count: int, rows: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Each sentence's path of at most `count` tokens, and full depth's logits after each.

        Args:
            starts: (sentences, 4), the token before a path, its first, and their positions. The
                draft's own layers have not seen the last guess of a round, so they need both.
            longest: no first position is above it.
        """
        decoder, drafter, cache = self._decoder, self._guesser.decoder, self.cache
        behind, is_static = int(self._shared < drafter.depth), self._static is not None
        new, positions = starts[:, 1 - behind : 2], starts[:, 3 - behind :]
        steps, chances = [], [1.0] * len(starts)
        for place in range(count):
            tokens, places = self._placed(place, new, positions, longest + place + 1, rows)
            guesses = place + 1 < count and (not place or fmean(chances) >= LEAST_CHANCE)
            context = drafter.step_context(tokens, places, cache)
            stream, states = _draft(
                drafter, tokens, places.positions, context, self._shared, guesses
            )
            steps.append((new, positions, stream))
            if states is None:
                break
            logits = tempered(self._guesser.logits(states[:, -1:], drafter.depth, rows), 1)
            own, columns = logits.softmax(dim=2).max(dim=2)
            new, positions = self._types(columns), starts[:, 3:] + (place + 1)
            if not is_static:  # Nothing follows an end.
                found = zip(chances, own.tolist(), new.tolist(), strict=True)
                chances = [x * chance * (guess != self._eos) for x, (chance,), (guess,) in found]

        def joined(*parts: Tensor) -> Tensor:
            return torch.cat(parts, dim=1)[:, behind:]

        all_tokens, all_positions, streams = zip(*steps, strict=True)
        tokens, stream = joined(*all_tokens), decoder.residual.combine(joined, *streams)
        places = Places(joined(*all_positions), places.longest, rows, are_static=is_static)
        context = decoder.step_context(tokens, places, cache)
        states = decoder.exit_from(stream, context, decoder.depth, self._shared)
        return tokens, self._classifier.logits(states, decoder.depth, rows)

    def _placed(
        self, place: int, tokens: Tensor, positions: Tensor, longest: int, rows: Tensor | None
    ) -> tuple[Tensor, Places]:
        """In the tensors that a round's guess at this `place` has had before."""
        if self._static is not None:
            return tokens, Places(positions, longest, are_static=True)
        if place not in self._inputs:
            self._inputs[place] = tokens.clone(), Places(positions.clone(), longest, rows)
        own, places = self._inputs[place]
        places.positions.copy_(positions)
        places.longest = longest
        return own.copy_(tokens), places
