"""What the search asks for the next token's probabilities. Depth is decided here."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from depthplug.nn.cache import DecoderCache
from depthplug.nn.exit_walk import ExitWalk
from depthplug.nn.layers import Source
from depthplug.search.classifier import Classifier
from depthplug.search.exit_rules import ExitRule

# The kernels' walk stores keys in every layer at every step. For the few rows of a greedy search,
# reading those weights takes longer than Python does from this width on.
_WIDE = 512


class Scorer(Protocol):
    """A model in the middle of decoding one batch.

    Attributes:
        exits: the (sentences, hypotheses) depths of the latest step, or the one depth of all.
        waits: whether each of its steps waits for the device.
    """

    exits: Tensor | int
    waits: bool

    def step(self, tokens: Tensor, temperature: float) -> Tensor:
        """(sentences, hypotheses) newest tokens to (sentences, hypotheses, types) logits."""

    def reorder(self, sentences: Tensor | None, parents: Tensor | None) -> None:
        """Follow the search, as `DecoderCache.reorder` does."""


def tempered(logits: Tensor, temperature: float) -> Tensor:
    """In fp32 or wider. `logits` may be overwritten."""
    logits = logits if logits.element_size() >= 4 else logits.float()
    return logits if temperature == 1 else logits.div_(temperature)


def log_probabilities(logits: Tensor) -> Tensor:
    """Over the last axis, in fp32 or wider. `logits` may be overwritten."""
    logits = tempered(logits, 1)
    # In place: a fresh tensor of this size costs more in page faults than the softmax does.
    return torch.log_softmax(logits, dim=-1, out=logits)


def cache_for(source: Source, slots: int, limit: int) -> DecoderCache:
    """With so many `slots` a step, for an output somewhat longer than its source, or `limit`."""
    return DecoderCache(capacity=slots * min(source.states.size(1) * 3 // 2 + 8, limit + 1))


class FixedDepth:
    """Every token leaves the decoder after the same number of layers."""

    waits = False

    def __init__(
        self, classifier: Classifier, source: Source, depth: int, beam: int, limit: int = 1000
    ) -> None:
        self._classifier = classifier
        self._source = source
        self._depth = depth
        self._cache = cache_for(source, beam * (classifier.decoder.thoughts + 1), limit)
        self.exits: Tensor | int = depth

    def step(self, tokens: Tensor, temperature: float) -> Tensor:
        classifier, depth = self._classifier, self._depth
        states = classifier.decoder.step(classifier.types(tokens), self._source, self._cache, depth)
        return tempered(classifier.logits(states, depth), temperature)

    def reorder(self, sentences: Tensor | None, parents: Tensor | None) -> None:
        if sentences is not None:
            self._source = self._source.select(sentences)
            self._classifier.reorder(sentences)
        self._cache.reorder(sentences=sentences, parents=parents)


class AdaptiveDepth:
    """Each hypothesis leaves the decoder when a rule says so, and runs no higher layer."""

    waits = True

    def __init__(
        self, classifier: Classifier, source: Source, rule: ExitRule, beam: int, limit: int = 1000
    ) -> None:
        self._classifier = classifier
        self._rule = rule
        self._walk = ExitWalk(classifier.decoder, source, cache_for(source, beam, limit), rule.top)
        self._by_kernels = beam > 1 or classifier.decoder.config.width < _WIDE
        self.exits: Tensor | int = 1

    def step(self, tokens: Tensor, temperature: float) -> Tensor:
        outputs, exits = self._walk_to_exits(self._classifier.types(tokens))
        if isinstance(exits, int):
            self.exits = exits
        else:
            self.exits = exits.view_as(tokens)
        if not self._rule.reads_scores:
            outputs = self._classifier.logits_each(outputs, exits)
        return tempered(outputs, temperature).view(*tokens.shape, -1)

    def _walk_to_exits(self, tokens: Tensor) -> tuple[Tensor, Tensor | int]:
        """What the rule sees of each hypothesis at its exit, (rows, ...), and that exit.

        While all go together, as a single one always does, no tensor keeps track of them.
        """
        walk, rule = self._walk, self._rule
        walk.start(tokens)
        course = rule.course(walk.read)
        if self._by_kernels and course is not None and (found := walk.finish(*course)):
            return found
        while True:
            depth, rows = walk.depth, walk.rows
            if depth == rule.top or rule.asks(depth):
                seen = walk.read()
                if rule.reads_scores:
                    owners = None if rows is None else rows // tokens.size(1)
                    seen = log_probabilities(self._classifier.logits(seen, depth, owners))
                stays = [] if depth == rule.top else rule.stays(seen, depth, rows).tolist()
                if rows is None and not any(stays):
                    return seen, depth
                if rows is None and not all(stays):
                    outputs = seen if rule.reads_scores else seen.clone()  # It may be the stream.
                    exits = tokens.new_full((len(seen),), depth)
                elif rows is not None:
                    outputs.index_copy_(0, rows, seen)
                    exits.index_fill_(0, rows, depth)
                if not any(stays):
                    return outputs, exits
                if not all(stays):
                    walk.keep([row for row, one in enumerate(stays) if one])
            walk.climb()

    def reorder(self, sentences: Tensor | None, parents: Tensor | None) -> None:
        if sentences is not None:
            self._rule.reorder(sentences)
            self._classifier.reorder(sentences)
        self._walk.reorder(sentences, parents)


class Ensemble:
    """The mean of several scorers' probabilities. The exits are the first one's."""

    def __init__(self, members: Sequence[Scorer]) -> None:
        self._members = members
        self.exits, self.waits = members[0].exits, any(one.waits for one in members)

    def step(self, tokens: Tensor, temperature: float) -> Tensor:
        scores = torch.stack(
            [log_probabilities(x.step(tokens, temperature)) for x in self._members]
        )
        self.exits = self._members[0].exits
        return scores.logsumexp(dim=0)

    def reorder(self, sentences: Tensor | None, parents: Tensor | None) -> None:
        for member in self._members:
            member.reorder(sentences, parents)
