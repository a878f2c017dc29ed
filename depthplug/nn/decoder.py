"""The decoder, over whole targets or step by step."""

import copy
import random
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from typing_extensions import Self

from depthplug.base.errors import DepthplugError, check_at_least
from depthplug.nn.cache import Cache, Places
from depthplug.nn.config import StackConfig
from depthplug.nn.context import Context, Source
from depthplug.nn.embeddings import position_numbers
from depthplug.nn.feedback import Feedback
from depthplug.nn.halting import HALTING, Halting
from depthplug.nn.layers import Layer
from depthplug.nn.masks import causal_mask
from depthplug.nn.ops import ops
from depthplug.nn.projection import Projection
from depthplug.nn.recurrence import Recurrence
from depthplug.nn.residuals import Stream
from depthplug.nn.rows import where
from depthplug.nn.stack import Depths, Stack, compiled
from depthplug.nn.step import Step
from depthplug.text.dictionary import Dictionary
from depthplug.text.vocabulary import language_token


class ExitClassifier(nn.Linear):
    """The classifier of one exit below the top."""

    def __init__(self, width: int, types: int) -> None:
        super().__init__(width, types, bias=False)
        nn.init.normal_(self.weight, std=width**-0.5)
        self.classify = Projection(self)


class Decoder(Stack):
    """A causal stack. Its exits share the top one's classifier, unless they are untied.

    A language model's has no `source_width`, and takes None for a source.

    Attributes:
        thoughts: how many follow each token, outside training.
    """

    is_causal = True

    def __init__(
        self,
        config: StackConfig,
        dictionary: Dictionary,
        embed_tokens: nn.Embedding,
        source_width: int | None,
        *,
        tied: bool,
    ) -> None:
        super().__init__(config, dictionary, embed_tokens, source_width)
        types = embed_tokens.num_embeddings
        self.output_projection = nn.Linear(config.width, types, bias=config.classifier_bias)
        if config.classifier_bias:
            nn.init.zeros_(self.output_projection.bias)
        if tied:
            self.output_projection.weight = embed_tokens.weight
        else:
            nn.init.normal_(
                self.output_projection.weight, std=config.init_std or config.width**-0.5
            )
        self.classify = Projection(self.output_projection)
        untied = config.layers - 1 if config.untied_exits else 0
        self.exit_projections = nn.ModuleList(
            ExitClassifier(config.width, types) for _ in range(untied)
        )
        self.halting: Halting | None = None
        if config.halting is not None:
            assert source_width is not None
            self.halting = HALTING[config.halting](config.width, source_width, config.layers)
        remembering = config.layers if config.recurrence == "lrt" else 0
        self.feedback = nn.ModuleList(Feedback(config) for _ in range(remembering))
        self.thoughts = config.thought_tokens
        self._update = 0

    def with_thoughts(self, count: int | None) -> Self:
        """A view that shares the weights. None means as many as this one has."""
        if count is None:
            return self
        check_at_least("decode_thoughts", count, 0)
        most = self.config.thought_tokens
        if count > most:
            raise DepthplugError(
                f"--decode-thoughts {count}: this model was trained with --thought-tokens {most}"
            )
        if count < most and not self.config.sampled_thoughts:
            raise DepthplugError(
                f"--decode-thoughts {count}: this model needs its {most}, "
                "as it was trained without --sample-thought-tokens"
            )
        view = copy.copy(self)
        view.thoughts = count
        return view

    def set_num_updates(self, update: int) -> None:
        """Sampled thoughts follow this number, so ranks agree and a resumed run repeats."""
        self._update = update

    @property
    def recurrence(self) -> Recurrence:
        thoughts = self.thoughts
        if self.training and self.config.sampled_thoughts:
            thoughts = int(random.Random(self._update).random() * (self.config.thought_tokens + 1))
        return Recurrence(self, self.feedback, thoughts)

    @property
    def signature(self) -> tuple[object, ...]:
        return self.thoughts, *super().signature

    @property
    def blocks_per_token(self) -> int:
        """How many layer calls decoding makes."""
        return self.depth * self.config.loops * (self.thoughts + 1)

    def _own_classifier(self, depth: int) -> ExitClassifier | None:
        if self.config.untied_exits and depth < self.config.layers:
            return cast(ExitClassifier, self.exit_projections[depth - 1])
        return None

    def classifier(self, depth: int) -> Tensor:
        """The (types, width) weights of the exit at `depth`, with any bias as one more column."""
        own = self._own_classifier(depth) or self.output_projection
        return own.weight if own.bias is None else torch.cat([own.weight, own.bias[:, None]], 1)

    def projection_at(self, depth: int) -> Projection:
        """The product with `classifier(depth)`."""
        return (self._own_classifier(depth) or self).classify

    def classify_at(self, states: Tensor, depth: int) -> Tensor:
        """(..., width) states of the exit at `depth` to (..., types) logits."""
        return self.projection_at(depth)(states)

    @property
    def start_symbol(self) -> int:
        """The end or the beginning of sentence, or the token of a pair's target language."""
        if not self.config.pairs:
            return self.dictionary.bos() if self.config.starts_from_bos else self.dictionary.eos()
        _, target = self.config.pairs[self.chosen_pair()].split("-")
        return self.dictionary.index(language_token(target))

    def as_read(self, tokens: Tensor) -> Tensor:
        """The end of sentence, which starts any search, is read as `start_symbol`."""
        if self.pair is not None if self.config.pairs else self.config.starts_from_bos:
            return ops().replace(tokens, self.dictionary.eos(), self.start_symbol)
        return tokens

    def start(self, tokens: Tensor, source: Source | None) -> tuple[Stream, Context]:
        """The start of a walk over whole (batch, time) targets."""
        stream = self.embed(tokens, position_numbers(tokens, self.pad))
        return stream, Context(causal_mask(tokens, self.pad, self.dtype), source)

    def decode(self, tokens: Tensor, source: Source | None, depths: list[int]) -> list[Tensor]:
        """(batch, time) tokens to the (batch, time, width) exits at some ascending depths."""
        return self.read_exits(*self.start(tokens, source), depths)

    def decode_each(self, tokens: Tensor, source: Source | None, depths: Depths) -> Tensor:
        """Each sentence's exits at its own ascending `depths`, as of `read_each`."""
        if all(len(set(row)) == 1 for row in depths):  # No row has to be picked out.
            return torch.stack(self.decode(tokens, source, [row[0] for row in depths]))
        return self.read_each(*self.start(tokens, source), depths)

    def decode_top(
        self, tokens: Tensor, source: Source | None, gates: Tensor | None = None
    ) -> Tensor:
        """The exit of its route, or of all layers under (batch, layers) `gates`.

        A recurrent decoder gives its last pass in training, and else runs step by step.
        """
        if self.config.is_recurrent:
            if self.training:
                return self.recurrence.trained_passes(tokens, source)[-1]
            if self.config.recurrence:
                return self._step_by_step(tokens, source)
            return self.recurrence.passes(tokens, source, 0)[0]
        stream, context = self.start(tokens, source)
        return self.read_top(stream, context._replace(gates=gates))

    def logits(self, tokens: Tensor, source: Source | None) -> Tensor:
        """(batch, time, types), at the exit of its route."""
        return self.classify_at(self.decode_top(tokens, source), self.depth)

    def decode_path(self, tokens: Tensor, source: Source | None, exits: Tensor) -> Tensor:
        """Each token's (batch, time, width) state at its own exit, (batch, time).

        A token that has left hands its state to the higher layers unchanged.
        """
        stream, context = self.start(tokens, source)
        stream = self.run(stream, context, 1, 0)
        states = self.read_exit(stream, 1)
        for depth in range(2, self.config.layers + 1):
            where_it_runs = where(exits[:, :, None] >= depth)
            above = self.run(stream, context, depth, depth - 1)
            stream = self.residual.combine(where_it_runs, above, stream)
            states = where_it_runs(self.read_exit(stream, depth), states)
        return states

    def new_cache(self, rows: int, beam: int = 1, second: Sequence[Layer] = ()) -> Cache:
        """For its route. The layers of a `second` walk, such as a draft's, have it as loop 1."""
        loops = [*[self.route] * self.config.loops, second]
        cache = Cache(loops, self.version, rows, beam, self.thoughts + 1, self.cache_dtype)
        if self.feedback:
            cache.memory = self.version.new_zeros(rows, beam, self.config.width)
        return cache

    def cache_of(self, source: Source | None, rows: int) -> Cache:
        """With these sentences in it, each with one hypothesis."""
        cache = self.new_cache(rows)
        if source is not None:
            cache.admit(range(rows), source)
        return cache

    def step_context(self, tokens: Tensor, places: Places, cache: Cache) -> Context:
        return Context(cache=Step(cache, places, tokens.size(1), self.relative))

    def embed_step(self, tokens: Tensor, positions: Tensor) -> Stream:
        """As `embed`, at the positions of `Places`."""
        return self.embed(tokens, positions + (self.pad + 1))

    def step(self, tokens: Tensor, places: Places, cache: Cache) -> Tensor:
        """The (sentences, time, width) exit of its route, for the (sentences, time) new tokens."""
        context, memory = self.step_context(tokens, places, cache), None
        if cache.memory is not None:
            memory = places.running(cache.memory)
            if places.parents is not None:
                parents = places.running(places.parents)[:, : tokens.size(1), None]
                memory = memory.take_along_dim(parents, dim=1)
        states = self._step(tokens, places.positions, memory, context)
        if cache.memory is not None and self.config.cross_token:
            rows = slice(None) if places.rows is None else places.rows
            cache.memory[rows, : tokens.size(1)] = states.to(cache.memory)
        return states

    @compiled
    def _step(
        self, tokens: Tensor, positions: Tensor, memory: Tensor | None, context: Context
    ) -> Tensor:
        stream = self.embed_step(tokens, positions)
        if not self.config.is_recurrent:
            return self.exit_from(stream, context, self.depth, 0)
        return self.recurrence.step(stream, positions + (self.pad + 1), context, memory)

    def _step_by_step(self, tokens: Tensor, source: Source | None) -> Tensor:
        """Of (batch, time) tokens, exactly as decoding has them."""
        cache, real, states = self.cache_of(source, len(tokens)), tokens.ne(self.pad), []
        positions = (real.cumsum(dim=1) - 1).clamp_(min=0)
        cache.reserve(tokens.size(1))
        for now in (slice(time, time + 1) for time in range(tokens.size(1))):
            state = self.step(tokens[:, now], Places(positions[:, now], now.stop), cache)
            states.append(state * real[:, now, None])
            if cache.memory is not None:  # Left padding leaves no memory.
                cache.memory = cache.memory * real[:, now, None]
        return torch.cat(states, dim=1)
