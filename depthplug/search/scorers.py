"""What the search asks for the next token's probabilities. Depth is decided here."""

from collections.abc import Sequence

import torch
from torch import Tensor

from depthplug.nn.cache import Cache, Places
from depthplug.nn.context import Source
from depthplug.nn.exit_walk import Halt, halt_at_exits, walk_to_exits
from depthplug.nn.rows import Rows, to_device
from depthplug.search.classifier import Classifier
from depthplug.search.exit_rules import ExitRule, Planned


def log_probabilities(logits: Tensor) -> Tensor:
    """Over the last axis, in fp32 or wider. `logits` may be overwritten."""
    logits = tempered(logits, 1)
    # In place: a fresh tensor of this size costs more in page faults than the softmax does.
    return torch.log_softmax(logits, dim=-1, out=logits)


def tempered(logits: Tensor, temperature: float) -> Tensor:
    """In fp32 or wider. `logits` may be overwritten."""
    logits = logits if logits.element_size() >= 4 else logits.float()
    return logits if temperature == 1 else logits.div_(temperature)


def mean_scores(logits: Sequence[Tensor], temperature: float) -> Tensor:
    """The logits of the mean of several models' probabilities."""
    if len(logits) == 1:
        return tempered(logits[0], temperature)
    return torch.stack([log_probabilities(tempered(x, temperature)) for x in logits]).logsumexp(0)


class Scorer:
    """A decoder in the middle of a search. Here every token runs all of its layers.

    The running sentences are in the order of their admission.

    Attributes:
        exits: the (sentences, hypotheses) depths of the latest step, or the one depth of all.
        refills: whether sentences can be admitted while others run.
    """

    refills = True

    def __init__(self, classifier: Classifier, cache: Cache) -> None:
        self._classifier, self._decoder, self.cache = classifier, classifier.decoder, cache
        self.exits: Tensor | int = self._decoder.depth

    def admit(self, rows: list[int], source: Source, rule: ExitRule | None) -> None:
        self.cache.admit(rows, source, rule.top if rule else None)

    def step(self, tokens: Tensor, places: Places) -> Tensor:
        """(sentences, hypotheses) newest tokens to (sentences, hypotheses, columns) logits."""
        states = self._decoder.step(tokens, places, self.cache)
        return self._classifier.logits(states, self.exits, places.rows)

    def keep(self, sentences: list[int]) -> None:
        """Of the running ones, only these go on."""

    def drafts(self, row: int) -> tuple[int, int]:
        """As `Hypothesis.drafts`."""
        return 0, 0


class AdaptiveDepth(Scorer):
    """Each hypothesis leaves the decoder when a rule says so, and runs no higher layer."""

    _rule: ExitRule | None = None

    def admit(self, rows: list[int], source: Source, rule: ExitRule | None) -> None:
        assert rule is not None
        super().admit(rows, source, rule)
        if self._rule is None:
            self._rule, self.refills = rule, rule.refills
        else:
            self._rule.join(rule)

    def keep(self, sentences: list[int]) -> None:
        if self._rule is not None and sentences:
            self._rule.reorder(to_device(sentences, self._decoder.device))
        else:
            self._rule = None

    def step(self, tokens: Tensor, places: Places) -> Tensor:
        decoder, rule = self._decoder, self._rule
        assert rule is not None
        self._homes, context = places.rows, decoder.step_context(tokens, places, self.cache)
        given = decoder, tokens, places.positions, rule.latest(tokens), context, rule.top
        if isinstance(rule, Planned):
            states, exits = halt_at_exits(*given, Halt(rule.linear, rule.thresholds))
        else:
            states, exits = walk_to_exits(*given, self._leave)
        self.exits = exits.view_as(tokens)
        if rule.reads_scores:
            return self._scores.view(*tokens.shape, -1)
        return self._classifier.logits(states, self.exits, places.rows)

    def _leave(self, states: Tensor, exits: Tensor, depth: int, rows: Rows | None) -> Tensor:
        rule, homes, flat = self._rule, self._homes, rows.flat if rows else None
        assert rule is not None
        if depth < rule.top and not rule.asks(depth):
            return exits
        seen = states if rows is None else rows.take(states)
        if rule.reads_scores:
            if flat is not None:
                homes = flat // states.size(1) if homes is None else homes[flat // states.size(1)]
            seen = log_probabilities(self._classifier.logits(seen, depth, homes)).flatten(0, 1)
            self._scores: Tensor = seen if flat is None else self._scores.index_copy_(0, flat, seen)
        if depth == rule.top:
            return exits
        leaves = ~rule.stays(seen.view(-1, seen.size(-1)), depth, flat).view(-1, 1, 1)
        return exits.masked_fill(
            leaves.view_as(exits) if rows is None else rows.spread(leaves), depth
        )
