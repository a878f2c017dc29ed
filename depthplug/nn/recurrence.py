"""A decoder that walks over its layers several times for each token.

A *slot* is a place in the self-attention sequence: a token, or one of the thoughts after it. Its
*state* is the top exit. LRT and its thoughts are of Huang et al. 2026 (arXiv 2605.26797 and
2609.21605), and thoughts without memory are PonderLM-2 (Zeng et al. 2025, arXiv 2509.23184).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from depthplug.nn.context import Context, Source
from depthplug.nn.embeddings import position_numbers
from depthplug.nn.feedback import THOUGHT, TOKEN, Memory
from depthplug.nn.masks import causal_mask
from depthplug.nn.pass_cache import PassCache
from depthplug.nn.stack import Stack


def _shifted(states: Tensor) -> Tensor:
    """Each slot gets the (batch, slots, width) state of the one before, and the first zeros."""
    return nn.functional.pad(states[:, :-1], (0, 0, 1, 0))


@dataclass(frozen=True)
class Recurrence:
    """A stack with `thoughts` after each token. Its methods return (batch, time, width) states.

    Attributes:
        feedback: for each layer of an LRT, and else empty.
    """

    stack: Stack
    feedback: nn.ModuleList
    thoughts: int

    def _walk(
        self, inputs: Tensor, context: Context, memory: Tensor | None, roles: int | Tensor
    ) -> Tensor:
        """F(input, memory), with all loops."""
        stack, config = self.stack, self.stack.config
        if self.feedback and memory is not None:
            context = context._replace(memory=Memory(self.feedback, memory, roles))
        for loop in range(config.loops):
            inputs = stack.run(inputs, context._replace(loop=loop), config.layers, 0)
        return stack.read_exit(inputs, config.layers)

    def _positions(self, positions: Tensor) -> Tensor | int:
        """What a thought's input adds to the state before it."""
        table = self.stack.embed_positions
        return 0 if table is None else table(positions)

    def step(
        self, embedded: Tensor, positions: Tensor, context: Context, memory: Tensor | None
    ) -> Tensor:
        """One token and its thoughts. An LRT's `memory` is the state of the token before."""
        state = self._walk(embedded, context, memory, TOKEN)
        for thought in range(1, self.thoughts + 1):
            inputs = state + self._positions(positions)
            state = self._walk(inputs, context._replace(thought=thought), state, THOUGHT)
        return state

    def _slot_mask(self, tokens: Tensor) -> Tensor:
        slots = tokens.repeat_interleave(self.thoughts + 1, dim=1)
        return causal_mask(slots, self.stack.pad, self.stack.dtype)

    def _first_pass(self, tokens: Tensor, source: Source | None, *, keep: bool) -> "_FirstPass":
        """The token slots alone, without memory."""
        stack = self.stack
        positions = position_numbers(tokens, stack.pad)
        embedded = stack.embed(tokens, positions)
        context = Context(causal_mask(tokens, stack.pad, stack.dtype), source)
        sources = {  # All passes and loops share them.
            one.index: context.source_keys(one.index, one.encoder_attn.project_pairs)
            for one in stack.route
            if one.has_source
        }
        cache = PassCache(sources, 2 * stack.config.key_width, {} if keep else None)
        context = context._replace(cache=cache)
        states = self._walk(embedded, context, torch.zeros_like(embedded), TOKEN)
        return _FirstPass(embedded, positions, context, cache, states)

    def slot_passes(self, tokens: Tensor, source: Source | None, count: int) -> Iterator[Tensor]:
        """Multi-refinement: the states of all slots after pass 0, and after `count` more.

        Each pass runs all slots at once, and remembers the states of the pass before.
        """
        first, size = self._first_pass(tokens, source, keep=False), self.thoughts + 1
        yield (states := first.states.repeat_interleave(size, dim=1))
        if not count:
            return
        embedded, positions, real = (
            one.repeat_interleave(size, dim=1)
            for one in (first.embedded, first.positions, tokens.ne(self.stack.pad)[:, :, None])
        )
        thinks = (slots := torch.arange(embedded.size(1), device=tokens.device)) % size > 0
        roles, added = thinks.long() if self.thoughts else TOKEN, self._positions(positions)
        cache = replace(first.cache, positions=slots[None] // size)
        context = first.context._replace(mask=self._slot_mask(tokens), cache=cache)
        for _ in range(count):
            before = _shifted(states * real)
            inputs = torch.where(thinks[:, None], before + added, embedded)
            memory = before if self.stack.config.cross_token else before * thinks[:, None]
            yield (states := self._walk(inputs, context, memory, roles))

    def passes(self, tokens: Tensor, source: Source | None, count: int) -> list[Tensor]:
        """As `slot_passes`, at each token's last slot."""
        last = slice(self.thoughts, None, self.thoughts + 1)
        return [states[:, last] for states in self.slot_passes(tokens, source, count)]

    def trained_passes(self, tokens: Tensor, source: Source | None) -> list[Tensor]:
        """Those that get an equal share of the loss."""
        config = self.stack.config
        if self.feedback:
            return self.passes(tokens, source, config.refinement_passes)[1:]
        return self.passes(tokens, source, config.refinement_passes * (self.thoughts > 0))[-1:]

    def interleaved(self, tokens: Tensor, source: Source | None, subsets: int) -> list[Tensor]:
        """The states after pass 0, and after each token has been recomputed with its subset."""
        assert not self.thoughts
        first = self._first_pass(tokens, source, keep=True)
        states, cache, time = first.states, first.cache, tokens.size(1)
        real = tokens.ne(self.stack.pad)[:, :, None]
        mask = causal_mask(tokens, self.stack.pad, self.stack.dtype)
        for start in range(min(subsets, time)):
            places = torch.arange(start, time, subsets, device=tokens.device)
            cache = cache.overwriting(places)
            context = Context(mask[:, :, places], source, cache)
            memory = _shifted(states * real)[:, places]
            new = self._walk(first.embedded[:, places], context, memory, TOKEN)
            states = states.index_copy(1, places, new)
        return [first.states, states]


@dataclass(frozen=True)
class _FirstPass:
    embedded: Tensor
    positions: Tensor
    context: Context
    cache: PassCache
    states: Tensor
