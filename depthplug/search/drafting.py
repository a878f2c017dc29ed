"""Self-speculative decoding: a shallow exit guesses, and the layers above check in one pass."""

from collections import deque
from dataclasses import dataclass, field
from itertools import takewhile
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.nn.cache import Places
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
        self._eos = drafter.dictionary.eos()
        self._running: list[_Sentence] = []
        self._by_row: dict[int, _Sentence] = {}
        # By the guess's place. The kernels can repeat a call on the same tensors.
        self._inputs: dict[int, tuple[Tensor, Tensor, Places]] = {}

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

    def step(self, tokens: Tensor, places: Places) -> Tensor:
        newest, scores = [token for (token,) in tokens.tolist()], []
        for one, token in zip(self._running, newest, strict=True):
            if one.queue and one.queue[0].token != token:
                one.queue.clear()
        if not all(one.queue for one in self._running):
            self._round(newest, places.rows)
        for one in self._running:
            answer, one.steps = one.queue.popleft(), one.steps + 1
            one.latest = answer.token
            one.right += answer.guess == answer.best
            one.checked += answer.guess is not None
            scores.append(answer.scores)
        return torch.stack(scores).unsqueeze(1) if len(scores) > 1 else scores[0].view(1, 1, -1)

    def _round(self, newest: list[int], rows: Tensor | None) -> None:
        running, last = self._running, self._decoder.config.max_positions - 1
        firsts = [x.queue[-1].best if x.queue else y for x, y in zip(running, newest, strict=True)]
        # A queue may run past the last position, but the search ends there.
        lengths = [min(one.steps + len(one.queue), last) for one in running]
        befores = [x.queue[-1].token if x.queue else x.latest for x in running]
        paths, logits = self._guess_and_check(befores, firsts, lengths, rows)
        bests = self._types(logits.argmax(dim=2)).tolist()
        for one, path, own, best in zip(running, paths, logits, bests, strict=True):
            for answer in map(_Answer, path, own, best, [*path[1:], None]):
                if one.queue and (answer.token != one.queue[-1].best or answer.token == self._eos):
                    break
                one.queue.append(answer)

    def _types(self, columns: Tensor) -> Tensor:
        types = self._classifier.types
        return columns if types is None else types.take(columns)

    def _guess_and_check(
        self, befores: list[int | None], firsts: list[int], lengths: list[int], rows: Tensor | None
    ) -> tuple[list[list[int]], Tensor]:
        """Each sentence's path of guesses, and full depth's (sentences, tokens, columns) logits.

        The paths start with the `firsts`, which come after so many tokens. The draft's own layers
        have not seen the last guess of a round, so they begin the next with the token before.
        """
        decoder, drafter, cache = self._decoder, self._guesser.decoder, self.cache
        count = min(self._guesses + 1, decoder.config.max_positions - (longest := max(lengths)))
        paths, streams, chances = [[one] for one in firsts], [], [1.0] * len(firsts)
        new, positions = [[one] for one in firsts], [[one] for one in lengths]
        if behind := int(self._shared < drafter.depth):
            new = [[y if x is None else x, y] for x, y in zip(befores, firsts, strict=True)]
            positions = [[max(one - 1, 0), one] for one in lengths]
        for place in range(count):
            tokens, places = self._placed(place, new, positions, rows)
            guesses = place + 1 < count and (not place or fmean(chances) >= LEAST_CHANCE)
            context = drafter.step_context(tokens, places, cache)
            stream, states = _draft(
                drafter, tokens, places.positions, context, self._shared, guesses
            )
            streams.append(stream)
            if states is None:
                break
            logits = tempered(self._guesser.logits(states[:, -1:], drafter.depth, rows), 1)
            own, columns = logits.softmax(dim=2).max(dim=2)
            new, positions = self._types(columns).tolist(), [[x + place + 1] for x in lengths]
            for row, ((guess,), (chance,)) in enumerate(zip(new, own.tolist(), strict=True)):
                paths[row].append(guess)
                chances[row] *= chance * (guess != self._eos)  # Nothing follows that.
        time = len(streams)
        tokens = to_device(paths, decoder.device)
        places = Places(
            to_device([range(one, one + time) for one in lengths], decoder.device),
            longest + time,
            rows,
        )
        stream = decoder.residual.combine(lambda *xs: torch.cat(xs, dim=1)[:, behind:], *streams)
        context = decoder.step_context(tokens, places, cache)
        states = decoder.exit_from(stream, context, decoder.depth, self._shared)
        return paths, self._classifier.logits(states, decoder.depth, rows)

    def _placed(
        self, place: int, tokens: list[list[int]], positions: list[list[int]], rows: Tensor | None
    ) -> tuple[Tensor, Places]:
        """In the tensors that a round's guess at this `place` has had before."""
        given = to_device([tokens, positions], self._decoder.device)
        if place not in self._inputs:
            self._inputs[place] = given, given[0], Places(given[1], 0, rows)
        both, own, places = self._inputs[place]
        both.copy_(given)
        places.longest = max(map(max, positions)) + 1
        return own, places
