"""Self-speculative decoding: a shallow exit guesses, and the layers above check in one pass."""

from collections import deque
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple, cast

import torch
from torch import Tensor

from depthplug.nn.decoder import Decoder
from depthplug.nn.layers import Context, Source
from depthplug.search.classifier import Classifier
from depthplug.search.scorers import cache_for, tempered

LEAST_CHANCE = 0.3
"""A round makes no further guess once the draft gives its path less than this."""


class _Answer(NamedTuple):
    """Full depth's scores for what follows `token`, their `best`, and the draft's `guess` at it."""

    token: int
    scores: Tensor
    best: int
    guess: int | None


class Drafting:
    """A scorer for greedy search that works ahead of it.

    Each sentence has a queue of answers along its likeliest path. When one queue is empty, a round
    extends them all, each by as many tokens as the draft got right, and one more. If the search
    takes another token, as its rules may make it, that sentence is rolled back. So the search only
    ever sees the scores of full depth.

    Attributes:
        counts: for each sentence of the batch, the guesses that were right, and all that the
            search came to.
    """

    waits = True

    def __init__(
        self, classifier: Classifier, source: Source, drafter: Decoder, guesses: int, eos: int
    ) -> None:
        """`drafter` is the view of the decoder that makes at most so many `guesses` a round."""
        self._classifier = classifier
        self._source = source
        self._drafter, self._guesses, self._eos = drafter, guesses, eos
        decoder = classifier.decoder
        routes = zip(drafter.route, decoder.route, strict=False)
        # The check starts above the shared layers. Both routes may have a higher one too,
        # whose keys and values the draft then keeps apart.
        self._shared = sum(takewhile(bool, (one is other for one, other in routes)))
        meets = any(one in decoder.route for one in drafter.route[self._shared :])
        self._offset = max(one.index for one in decoder.route + drafter.route) + 1 if meets else 0
        self._cache = cache_for(
            source, 1 if len(source.mask) == 1 else 2, decoder.config.max_positions
        )
        self._steps = 0
        self._sentences = list(range(len(source.mask)))
        self._queues: list[deque[_Answer]] = [deque() for _ in self._sentences]
        self.counts = [(0, 0)] * len(self._sentences)
        self.exits: Tensor | int = decoder.depth

    def step(self, tokens: Tensor, temperature: float) -> Tensor:
        newest = [token for (token,) in tokens.tolist()]
        for queue, token in zip(self._queues, newest, strict=True):
            if queue and queue[0].token != token:
                queue.clear()
        if not all(self._queues):
            self._round(newest, tokens, temperature)
        self._steps += 1
        answers = [queue.popleft() for queue in self._queues]
        for sentence, answer in zip(self._sentences, answers, strict=True):
            if answer.guess is not None:
                right, checked = self.counts[sentence]
                self.counts[sentence] = right + (answer.guess == answer.best), checked + 1
        return torch.stack([answer.scores for answer in answers]).unsqueeze(1)

    def reorder(self, sentences: Tensor | None, parents: Tensor | None) -> None:
        if sentences is not None:
            rows = sentences.tolist()
            self._sentences = [self._sentences[row] for row in rows]
            self._queues = [self._queues[row] for row in rows]
            self._source = self._source.select(sentences)
            self._classifier.reorder(sentences)
            self._cache.reorder(sentences=sentences)

    def _round(self, newest: list[int], like: Tensor, temperature: float) -> None:
        queues = self._queues
        firsts = [
            queue[-1].best if queue else one for queue, one in zip(queues, newest, strict=True)
        ]
        lengths = [self._steps + len(queue) for queue in queues]
        paths, logits = self._guess_and_check(like.new_tensor(firsts), like.new_tensor(lengths))
        scores = tempered(logits, temperature)
        by_row = zip(queues, paths.tolist(), scores, scores.argmax(dim=2).tolist(), strict=True)
        for queue, path, rows, bests in by_row:
            for token, row, best, guess in zip(path, rows, bests, [*path[1:], None], strict=True):
                if queue and (token != queue[-1].best or token == self._eos):
                    break
                queue.append(_Answer(token, row, best, guess))

    def _guess_and_check(self, firsts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Each sentence's path of (sentences, tokens) guesses, and full depth's logits after each.

        Args:
            firsts: (sentences,), the tokens that the paths start with.
            lengths: (sentences,), how many tokens come before those.
        """
        classifier, decoder, drafter = self._classifier, self._classifier.decoder, self._drafter
        count, shared, low, top = self._guesses + 1, self._shared, drafter.depth, decoder.depth
        mask = self._cache.advance_from(lengths, count, like=self._source.mask)
        # A path may run past the last position, but the search ends there.
        places = lengths[:, None] + torch.arange(count, device=lengths.device)
        positions = places.clamp_(max=decoder.config.max_positions - 1) + (decoder.pad + 1)
        path, streams, chances = [firsts[:, None]], [], None
        whole = decoder.biased(Context(mask, self._source, self._cache), path[0])
        mask = cast(Tensor, whole.mask)
        earlier = mask.size(3) - count
        for place in range(count):
            context = replace(whole, mask=mask[:, :, place : place + 1, : earlier + place + 1])
            read = classifier.types(path[-1]), positions[:, place : place + 1]
            streams.append(stream := decoder.stream_of(*read, context, shared))
            if place + 1 == count or (chances is not None and chances.mean() < LEAST_CHANCE):
                break
            states = drafter.exit_from(stream, replace(context, offset=self._offset), low, shared)
            logits = tempered(classifier.logits_by(drafter, states), 1)
            chance, guess = logits.softmax(dim=2).max(dim=2)
            chance = chance.masked_fill_(guess == self._eos, 0)  # Nothing follows that.
            chances = chance if chances is None else chances * chance
            path.append(guess)
        for depth in range(shared + 1, low + 1):
            # The last token makes no guess. Above a block's first layer, its keys are then rough.
            drafter.remember(stream, Context(None, cache=self._cache, offset=self._offset), depth)
        stream = decoder.residual.combine(lambda *steps: torch.cat(steps, dim=1), *streams)
        whole = replace(whole, mask=mask[:, :, : len(path), : earlier + len(path)])
        states = decoder.exit_from(stream, whole, top, shared)
        return torch.cat(path, dim=1), classifier.logits(states, top)
