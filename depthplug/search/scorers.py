"""What the search asks for the next token's probabilities. Depth is decided here."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from depthplug.kernels.graphs import Lease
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
        ahead: how many positions it may write beyond the search's.
    """

    refills, ahead = True, 0

    def __init__(self, classifier: Classifier, cache: Cache) -> None:
        self._classifier, self._decoder, self.cache = classifier, classifier.decoder, cache
        self.exits: Tensor | int = self._decoder.depth

    def admit(self, rows: list[int], source: Source, rule: ExitRule | None) -> None:
        self.cache.admit(rows, source, rule.top if rule else None)

    def step(self, tokens: Tensor, places: Places) -> Tensor:
        """(sentences, hypotheses) newest tokens to (sentences, hypotheses, columns) logits."""
        states = self._decoder.step(tokens, places, self.cache)
        return self._classifier.logits(states, self.exits, places.rows)

    def for_graph(self) -> tuple[Hashable, list[Tensor]]:
        """What decides its step beside its plan, and the tensors that the step reads or writes."""
        return None, self.cache.tensors

    def prepare(self, tokens: Tensor, rows: list[int], lease: Lease) -> None:
        """Do the host's part of a step that a graph takes, on the `tokens` of all rows."""

    def keep(self, sentences: list[int]) -> None:
        """Of the running ones, only these go on."""

    def drafts(self, row: int) -> tuple[int, int]:
        """As `Hypothesis.drafts`."""
        return 0, 0


class AdaptiveDepth(Scorer):
    """Each hypothesis leaves the decoder when a rule says so, and runs no higher layer."""

    refills = False  # until its rule says
    _rule: ExitRule | None = None
    _latest: Tensor | None = None  # for a graph, by row
    _copied: Tensor | None = None  # to there

    def for_graph(self) -> tuple[Hashable, list[Tensor]]:
        assert self._rule is not None
        if self._latest is None:
            self._latest = self.cache.mask.new_ones(self.cache.rows, self.cache.beam, 1).float()
        self._copied = None
        return self._rule.top, [*self.cache.tensors, self._latest]

    def prepare(self, tokens: Tensor, rows: list[int], lease: Lease) -> None:
        assert self._rule is not None
        assert self._latest is not None
        if (latest := self._rule.latest(tokens[: len(rows)])) is not self._copied:
            self._latest.index_copy_(0, to_device(rows, latest.device), latest)
            self._copied = latest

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
        latest = self._latest if places.are_static else rule.latest(tokens)
        assert latest is not None
        given = decoder, tokens, places.positions, latest, context, rule.top
        if isinstance(rule, Planned):
            halt = Halt(rule.linear, rule.thresholds)
            states, exits = halt_at_exits(*given, halt, places.are_static)
        else:
            states, exits = walk_to_exits(*given, self._leave, places.are_static)
        self.exits = exits.view_as(tokens)
        if places.are_static and decoder.config.untied_exits:
            logits = self._classifier.logits(states, rule.top, None)
            for depth in range(1, rule.top):
                logits = logits.where(exits != depth, self._classifier.logits(states, depth, None))
            return logits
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
        leaves = leaves.view_as(exits) if rows is None else rows.spread(leaves)
        return exits.clamp(max=depth).where(leaves, exits)
