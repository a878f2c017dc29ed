"""What the encoder and the decoder share: embedding, the walk over layers, and exits."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from typing_extensions import Self

from depthplug.base.errors import DepthplugError
from depthplug.nn.blocks import ExitBlocks
from depthplug.nn.config import StackConfig
from depthplug.nn.context import Context
from depthplug.nn.dropout import Dropout
from depthplug.nn.embeddings import SinusoidalPositions, embedding_table
from depthplug.nn.gates import Gates, select_layers
from depthplug.nn.layers import Layer
from depthplug.nn.norms import new_norm
from depthplug.nn.ops import Kernel, Programs, ops
from depthplug.nn.projection import needs_gradient
from depthplug.nn.relative import RelativeBias
from depthplug.nn.residuals import RESIDUALS, Residual, Stream
from depthplug.nn.rows import constant
from depthplug.text.dictionary import Dictionary

Depths = tuple[tuple[int, ...], ...]
"""(exits, batch). They stay on the host, so that no shape has to be waited for."""

_POSITION_TABLES: dict[str, Callable[[int, int, int], nn.Module]] = {
    "sinusoidal": SinusoidalPositions,
    "learned": embedding_table,
}
_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])


def compiled(function: _FunctionT) -> _FunctionT:
    """Let a packed stack's `programs` run a `function(stack, *inputs, context, *constants)`.

    It must do all to its inputs through the seam. A decoding step that gets the very same tensors
    as the one before may return its results in the same memory.
    """
    count = function.__code__.co_varnames.index("context") - 1

    @wraps(function)
    def run(stack: "Stack", *given: Any) -> Any:
        if stack.programs is not None:
            found = stack.programs.run(
                stack, function, given[:count], given[count], given[count + 1 :]
            )
            if found is not NotImplemented:
                return found
        return function(stack, *given)

    return cast(_FunctionT, run)


class Stack(nn.Module):
    """Layers over an embedding. A *depth* counts the layers of its `route`, starting at 1.

    Attributes:
        pair: in a view of a multilingual stack, its place in `config.pairs`.
        ceiling: the greatest depth that it has weights for. An export may have cut layers off.
        only_depths: if it is known that only some depths were trained, those.
        routes: by depth, the layers, from 0, that were chosen in place of the lowest ones.
        table: for decoding, what looks tokens up in place of `embed_tokens`.
        programs: on a CPU, what runs its `compiled` functions.
        graphs: on a GPU, what keeps the graphs of its decoding steps.
        cache_dtype: that of cached keys and values, if it is not that of the states.
    """

    version: Tensor
    is_causal = False

    def __init__(
        self,
        config: StackConfig,
        dictionary: Dictionary,
        embed_tokens: nn.Embedding,
        source_width: int | None = None,
    ) -> None:
        # Not `super()`: the fairseq side mixes in base classes that take other arguments.
        nn.Module.__init__(self)
        self.config, self.dictionary, self.pad = config, dictionary, dictionary.pad()
        # Stock fairseq drops the final norm of a checkpoint that lacks this marker.
        self.register_buffer("version", torch.tensor([3.0]))
        self.embed_tokens = embed_tokens
        self.embed_scale = math.sqrt(config.width) if config.scale_embedding else 1.0
        rows = self.pad + 1 + config.max_positions
        table = _POSITION_TABLES.get(config.positions)
        self.embed_positions = None if table is None else table(rows, config.width, self.pad)
        self.layernorm_embedding = _norm_if(config.normalize_embedding, config)
        self.relative = None
        if config.relative_buckets:
            self.relative = RelativeBias(config, causal=self.is_causal)
        self.dropout = Dropout(config.dropout)
        self.residual = RESIDUALS[config.residual](
            replace(config, sublayers=2 if source_width is None else 3)
        )
        first = Layer(config, 0, source_width)
        self.layers = nn.ModuleList([first])
        self.layers.extend(
            first.repeated_at(index) if config.shared_layers else Layer(config, index, source_width)
            for index in range(1, config.layers)
        )
        if (gains := (self.residual.inner_gain, self.residual.output_gain)) != (1, 1):
            for layer in cast(list[Layer], [first] if config.shared_layers else self.layers):
                layer.scale_weights(*gains)
        self.blocks = ExitBlocks(config, source_width)
        self.layer_norm = _norm_if(self.residual.has_final_norm, config)
        self.gates = None
        if config.gated:
            self.gates = Gates(len(config.pairs) or 1, config.layers, config.gate_speed)
        # Whether a layer that the gates leave out still changes the stream.
        self._closes = config.gated and type(self.residual).close is not Residual.close
        self.pair: int | None = None
        self.ceiling = config.layers
        self.only_depths: tuple[int, ...] | None = None
        self.routes: dict[int, tuple[int, ...]] = {}
        self._route: list[Layer] | None = None
        self.table: Kernel | None = None
        self.programs: Programs | None = None
        self.graphs: object | None = None
        self.cache_dtype: torch.dtype | None = None
        self._stream_scale = 1.0

    def scale_stream(self, factor: float) -> None:
        """For kernels whose sublayers all write so many times as much."""
        if factor != self._stream_scale:
            self._stream_scale = factor
            for norm in (one for one in self.modules() if isinstance(one, nn.RMSNorm)):
                norm.eps = self.config.rms_epsilon * factor**2

    def view(self, depth: int | None, pair: int | None = None) -> Self:
        """The same weights, with the route that `depth` has now. `pair` defaults to its own."""
        view = copy.copy(self)
        view.pair = self.chosen_pair() if pair is None else pair
        view._route = view._choose(depth)
        return view

    def along(self, route: list[Layer]) -> Self:
        """A view that runs these layers."""
        view = copy.copy(self)
        view._route = route
        return view

    @property
    def route(self) -> list[Layer]:
        """What runs: a depth's layers and any exit block, or the likeliest of a pair's gates."""
        return self._route or self._choose(None)

    @property
    def signature(self) -> tuple[object, ...]:
        """All in which the views of one stack compute differently."""
        return self.residual, self.pair, *self.route

    @property
    def depth(self) -> int:
        return len(self.route)

    @property
    def depths(self) -> Sequence[int]:
        """Those that a user may choose, ascending."""
        blocks = (one for one in self.config.exit_blocks if one <= self.ceiling)
        return sorted({*blocks, *self.plain_depths})

    @property
    def plain_depths(self) -> list[int]:
        """Those that need no exit block. An export lacks the layers that its depths do not run."""
        route = self.routes.get(self.ceiling, ()) if not self.blocks.at(self.ceiling) else ()
        lowest = sum(index == place for place, index in enumerate(route))
        present = range(1, (lowest if route else self.shared_layers(self.ceiling)) + 1)
        cut = (one for one in self.only_depths or present if one in present)
        return sorted({*cut, *(one for one in self.routes if one <= self.ceiling)})

    def shared_layers(self, depth: int) -> int:
        """How many layers lie below the exit block of `depth`."""
        return depth - len(self.blocks.at(depth))

    def plain_route(self, depth: int) -> list[Layer]:
        """The layers of `depth` without any exit block."""
        return [cast(Layer, self.layers[one]) for one in self.routes.get(depth, range(depth))]

    def _choose(self, depth: int | None) -> list[Layer]:
        layers = cast(list[Layer], list(self.layers))
        if depth is None and self.ceiling < len(layers):
            depth = self.ceiling
        if self.gates is not None:
            logits = self.gates.logits[self.chosen_pair()].tolist()
            return [layers[index] for index in select_layers(logits, depth)]
        if depth is None:
            return layers
        own = self.blocks.at(depth)
        return layers[: depth - len(own)] + own if own else self.plain_route(depth)

    def chosen_pair(self) -> int:
        """`pair`, which a model of several pairs cannot do without."""
        if self.pair is None and len(self.config.pairs) > 1:
            pairs = ", ".join(self.config.pairs)
            raise DepthplugError(f"this model translates {pairs}: choose one with -s and -t")
        return self.pair or 0

    def with_position_bias(self, context: Context, like: Tensor) -> Context:
        """With any relative positions in the mask of a walk over whole (batch, time, ...) texts."""
        if self.relative is None or context.has_position_bias or context.cache is not None:
            return context
        places = torch.arange(like.size(1), device=self.device)
        bias = self.relative((places - places[:, None])[None])
        mask = bias if context.mask is None else bias + context.mask
        return context._replace(mask=mask, has_position_bias=True)

    def as_read(self, tokens: Tensor) -> Tensor:
        """The tokens whose embeddings stand for these."""
        return tokens

    def embed(self, tokens: Tensor, positions: Tensor) -> Stream:
        """Start a stream from (batch, time) tokens and position rows that broadcast to them."""
        return self._embed(tokens, positions, Context())

    @compiled
    def exit_of(self, tokens: Tensor, positions: Tensor, context: Context, depth: int) -> Tensor:
        """`embed`, `run` and `read_exit` in one."""
        return self.exit_from(self.embed(tokens, positions), context, depth, 0)

    @compiled
    def exit_from(self, stream: Stream, context: Context, depth: int, start: int) -> Tensor:
        """`run` and `read_exit` in one."""
        return self.read_exit(self.run(stream, context, depth, start), depth)

    @compiled
    def _embed(self, tokens: Tensor, positions: Tensor, context: Context) -> Stream:
        if self.table is None or needs_gradient(self.embed_tokens):
            states = self.embed_tokens(self.as_read(tokens)) * self.embed_scale
        else:
            scale = self.embed_scale * self._stream_scale
            states = ops().look_up(self.table, self.as_read(tokens)) * scale
        if self.embed_positions is not None:
            states = states + self.embed_positions(positions)
        if self.training and (own := list(self.residual.parameters())):
            # Which of them a walk leaves out is the design's affair.
            states = states + zero_of(own)
        return self.residual.start(self.dropout(self.layernorm_embedding(states)))

    def walk(
        self, stream: Stream, context: Context, depth: int, start: int = 0
    ) -> Iterator[tuple[int, Stream]]:
        """Run the layers above `start` up to `depth`, and hand out each depth with its stream."""
        layers = self.route if context.gates is None else cast(list[Layer], list(self.layers))
        residual, training = self.residual, self.training
        context = self.with_position_bias(context, stream)
        for reached, layer in enumerate(layers[start:depth], start + 1):
            if self._closes:
                passed = layers[reached - 2].index + 1 if reached > 1 else 0
                stream = self._close(stream, passed, layer.index)
            if training:
                stream = self._train_layer(layer, stream, context)
            else:
                stream = layer(stream, residual, context)
            yield reached, stream

    def _close(self, stream: Stream, start: int, stop: int) -> Stream:
        """Pass some layers, from 0, that the gates have not selected."""
        for index in range(start, stop):
            stream = self.residual.close(stream, cast(Layer, self.layers[index]).sites)
        return stream

    def _train_layer(self, layer: Layer, stream: Stream, context: Context) -> Stream:
        """With LayerDrop (Fan, Grave and Joulin 2020, arXiv 1909.11556) and checkpointing."""
        config, residual = self.config, self.residual
        if config.layerdrop and torch.rand((), device="cpu") < config.layerdrop:
            source = [] if context.source is None else [context.source.states]
            zero = zero_of([*layer.parameters(), *source])
            return residual.combine(lambda part: part + zero, residual.close(stream, layer.sites))
        if config.checkpoint_activations and torch.is_grad_enabled():
            return checkpoint(layer, stream, residual, context, use_reentrant=False)
        return layer(stream, residual, context)

    @compiled
    def run(self, stream: Stream, context: Context, depth: int, start: int) -> Stream:
        """The last stream of a walk."""
        for _, stream in self.walk(stream, context, depth, start):  # noqa: B007, B020
            pass
        return stream

    @compiled
    def remember(self, stream: Stream, context: Context, depth: int, start: int) -> None:
        """Store only the keys and values that the layers above `start` make of this one stream."""
        for layer in self.route[start:depth]:
            layer.remember(stream, self.residual, context)

    def read_exit(self, stream: Stream, depth: int) -> Tensor:
        """The (batch, time, width) states that leave the stack after `depth` layers.

        With gates, that is the top's exit, with all higher layers closed.
        """
        if self._closes and depth < (top := self.config.layers):
            stream, depth = self._close(stream, self.route[depth - 1].index + 1, top), top
        return self.layer_norm(self.residual.read_exit(stream, depth))

    def read_top(self, stream: Stream, context: Context) -> Tensor:
        """The exit at the end of the walk."""
        depth = self.depth if context.gates is None else self.config.layers
        return self.exit_from(stream, context, depth, 0)

    def read_exits(self, stream: Stream, context: Context, depths: list[int]) -> list[Tensor]:
        """The exits at some ascending depths, from one walk unless their routes differ."""
        if self.config.exit_blocks or self.routes:
            return [self.view(one).read_top(stream, context) for one in depths]
        return [
            self.read_exit(reached, depth)
            for depth, reached in self.walk(stream, context, depths[-1])
            if depth in depths
        ]

    def read_each(self, stream: Stream, context: Context, depths: Depths, start: int = 0) -> Tensor:
        """Each sentence's exits at its own `depths`. It runs no higher layer.

        Returns:
            (exits, batch, time, width).
        """
        (stages, order), device, exits = _stages(depths), self.device, []
        for depth, staying, leaving in stages:
            if staying is not None:
                rows = constant(staying, device)
                stream, context = self.residual.select(stream, rows), context.select(rows)
            stream, start = self.run(stream, context, depth, start), depth
            left = self.residual.select(stream, constant(leaving, device))
            exits.append(self.read_exit(left, depth))
        ordered = torch.cat(exits).index_select(0, constant(order, device))
        return ordered.unflatten(0, (len(depths), -1))

    @property
    def dtype(self) -> torch.dtype:
        return cast(Tensor, self._buffers["version"]).dtype

    @property
    def device(self) -> torch.device:
        return self.version.device


class _Stage(NamedTuple):
    """The rows that go on to a `depth`, or None for all, and those of them with an exit there."""

    depth: int
    staying: tuple[int, ...] | None
    leaving: tuple[int, ...]


@lru_cache(maxsize=1024)
def _stages(depths: Depths) -> tuple[list[_Stage], tuple[int, ...]]:
    """Also the order that makes (exits × batch) of all stages' exits."""
    own, stages, cells = list(zip(*depths, strict=True)), [], []
    rows = list(range(len(own)))
    for depth in sorted({one for row in depths for one in row}):
        staying = tuple(place for place, row in enumerate(rows) if max(own[row]) >= depth)
        rows, are_all = [rows[place] for place in staying], len(staying) == len(rows)
        found = [
            (x, y) for x, row in enumerate(rows) for y, one in enumerate(own[row]) if one == depth
        ]
        stages.append(_Stage(depth, None if are_all else staying, tuple(x for x, _ in found)))
        cells += [(which, rows[place]) for place, which in found]
    return stages, tuple(sorted(range(len(cells)), key=cells.__getitem__))


def zero_of(tensors: Sequence[Tensor]) -> Tensor | float:
    """Zero, as a function of what did not run.

    DistributedDataParallel waits for a gradient of every parameter.
    """
    return 0.0 * sum(one.flatten()[0] for one in tensors)


def _norm_if(wanted: bool, config: StackConfig) -> nn.Module:
    return new_norm(config) if wanted else nn.Identity()
