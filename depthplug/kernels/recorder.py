"""The seam on symbols. A stack's own code runs on it once, and so C has no second Transformer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from depthplug.kernels.products import Product
from depthplug.kernels.symbols import Instruction, Kind, Symbol, require, weights_of
from depthplug.nn.heads import Heads
from depthplug.nn.keys import Keys, Visit
from depthplug.nn.ops import Kernel, Ops
from depthplug.nn.relative import RelativeBias
from depthplug.nn.rotary import Rotary
from depthplug.nn.stream_ops import SINKHORN_ROUNDS, Routes

HEAD_WIDTHS = range(16, 129, 16)
# These follow the enums of csrc/.
RELU = 0
_ACTIVATIONS = {"relu": RELU, "gelu": 1, "gelu_accurate": 2, "gelu_fast": 2, "swish": 3, "tanh": 4}
_SIGMOID = 5
_BESIDE, _OWN, _SOURCE = range(3)
_LANES = 16


class _Pairs(NamedTuple):
    """Where an attention's keys and values are."""

    place: int
    memory: Symbol | None = None
    thought: int = 0


class _Rows(NamedTuple):
    """All instructions from a `take` to the next `put` run on these rows alone."""

    exits: Symbol
    depth: int
    is_empty: bool = False

    def take(self, whole: Symbol) -> Symbol:
        return whole.then(Kind.GATHER, other=self.exits, options=(self.depth,))

    def put(self, whole: Symbol, own: Symbol) -> Symbol:
        return whole.then(Kind.MERGE, other=own)


class Recorder(Ops):
    """It is also the walk's `KeyStore`. Without `is_cached`, the walk is over whole texts.

    Attributes:
        memories: a symbol for each part of the cache that a call must point to. The key is a layer
            and its loop, or a layer and None for the source's.
    """

    def __init__(self, heads: Heads, relative: RelativeBias | None, *, is_cached: bool) -> None:
        self.code: list[Instruction] = []
        self.memories: dict[tuple[int, int | None], Symbol] = {}
        self.positions: Tensor | None = None  # C knows them.
        self._features = heads.features // heads.group  # of the keys
        self._is_cached, self._is_rough = is_cached, False
        self._reach, self._distances = 0, None
        if relative is not None:  # A whole vector can be read beyond either end.
            self._reach = relative.reach
            offsets = torch.arange(-self._reach - _LANES, self._reach + _LANES, device="cpu")
            self._distances = relative(offsets[None, None])[0, :, 0].contiguous()

    def product(self, kernel: Kernel, states: Any) -> Any:
        kernel = kernel.rounded if self._is_rough else kernel
        assert isinstance(kernel, Product)
        require(kernel.inputs == states.width, "a product of another width")
        return states.then(Kind.PRODUCT, kernel.outputs, weights=kernel)

    @contextmanager
    def roughly(self) -> Iterator[None]:
        self._is_rough = True
        yield
        self._is_rough = False

    def look_up(self, table: Tensor | Kernel, indices: Any, pad: int | None = None) -> Any:
        if isinstance(table, Product):
            kind, rows, width = Kind.LOOK_UP, table.outputs, table.inputs
        else:
            assert isinstance(table, Tensor)
            kind, (rows, width) = Kind.LOOK_UP_PLAIN, (table := weights_of(table, -1, -1)).shape
        options = rows, indices.offset, indices.old, indices.new
        return indices.tensor.then(kind, width, options=options, weights=table)

    def replace(self, indices: Any, old: int, new: int) -> Any:
        return replace(indices, old=old, new=new)

    def norm(self, states: Any, gain: Tensor, bias: Tensor | None, epsilon: float) -> Any:
        gain, bias = weights_of(gain, states.width), bias if bias is None else weights_of(bias, -1)
        return states.then(Kind.NORM, weights=gain, bias=bias, number=epsilon)

    def norm_heads(self, states: Any, gains: Tensor, epsilon: float) -> Any:
        given = {"options": (len(gains),), "weights": weights_of(gains, -1, -1)}
        return states.then(Kind.NORM_HEADS, number=epsilon, **given)

    def rotate(self, states: Any, rotary: Rotary, heads: int, positions: Tensor | None) -> Any:
        table = rotary.table(torch.device("cpu"), torch.float32)
        return states.then(Kind.ROTATE, options=(heads, len(table)), weights=table)

    def activate(self, name: str, states: Any) -> Any:
        if name == "relu_squared":
            return (states := self.activate("relu", states)) * states
        if name == "linear":
            return states
        return states.then(Kind.ACTIVATE, options=(_ACTIVATIONS[name],))

    def attend(self, heads: Heads, queries: Any, keys: Any, slots: Sequence[Any]) -> Any:
        require(heads.width in HEAD_WIDTHS, f"heads that are {heads.width} wide")
        require(all(one.width == 2 * self._features for one in slots), "slots of another width")
        require(self._distances is None or not slots, "slots beside relative positions")
        place, memory, thought = keys.pairs
        return queries.then(
            Kind.ATTEND,
            heads.features,
            other=memory,
            listed=tuple(slots),
            options=(place, thought, self._reach),
            weights=None if place == _SOURCE else self._distances,
        )

    def feed_back(self, own: Any, fed: Any, inputs: Any, gates: Tensor) -> Any:
        given = {"options": (gates.size(1), inputs.width), "weights": weights_of(gates, -1, -1)}
        return own.then(Kind.FEED_BACK, fed.width, other=fed, listed=(inputs,), **given)

    def halt(self, exits: Any, depth: int, states: Any, linear: nn.Linear, threshold: float) -> Any:
        given = {"weights": weights_of(linear.weight, -1, states.width), "number": threshold}
        options, bias = (depth, linear.out_features), weights_of(linear.bias, -1)
        return states.then(Kind.HALT, 1, other=exits, options=options, bias=bias, **given)

    def staying(self, exits: Any, depth: int) -> Any:
        return _Rows(exits, depth)

    def zeros(self, like: Any, width: int) -> Any:
        return like.then(Kind.ZEROS, width)

    def columns(self, states: Any, start: int, stop: int, parts: int = 1) -> Any:
        require(0 <= start < stop <= states.width // parts, "columns that are not there")
        return states.then(Kind.COLUMNS, (stop - start) * parts, options=(parts, start))

    def repeat(self, states: Any, parts: int) -> Any:
        return _mixed(states, 1, parts, weights=torch.ones(parts, device="cpu"))

    def mean(self, states: Any, parts: int) -> Any:
        return _mixed(states, parts, 1, weights=torch.full((parts,), 1 / parts, device="cpu"))

    def sigmoid(self, states: Any) -> Any:
        return states.then(Kind.ACTIVATE, options=(_SIGMOID,))

    def inverse_rms(self, states: Any) -> Any:
        return states.then(Kind.INVERSE_RMS, 1)

    def rms_times(self, states: Any, weight: Tensor) -> Any:
        parts, rest = divmod(states.width, len(weight))
        require(not rest, "a product of another width")
        given = {"options": (parts,), "weights": weights_of(weight.t(), -1, -1)}
        return states.then(Kind.RMS_TIMES, parts * weight.size(1), **given)

    def sinkhorn(self, logits: Any, parts: int) -> Any:
        require(logits.width == parts**2, "logits that are no square")
        return logits.then(Kind.SINKHORN, options=(parts, SINKHORN_ROUNDS))

    def mix(self, states: Any, shares: Any, parts: int) -> Any:
        return _mixed(states, parts, shares.width // parts, other=shares)

    def reroute(self, stream: Any, routes: Routes, sublayer: Callable[[Any], Any]) -> Any:
        parts = routes.read.size(2)
        output = sublayer(self.mix(stream, routes.read, parts))
        return self.mix(stream, routes.map, parts) + self.mix(output, routes.write, 1)

    def weigh(self, query: Tensor, sources: Sequence[Any], scales: Sequence[Any]) -> Any:
        require(len({one.width for one in sources}) == 1, "sources of two widths")
        listed = tuple(one for pair in zip(sources, scales, strict=True) for one in pair)
        weights = weights_of(query, sources[0].width)
        return sources[0].then(Kind.WEIGH, listed=listed, weights=weights)

    def store(self, visit: Visit, pairs: Any) -> Keys:
        if self._is_cached:
            memory = self._memory(visit.layer, visit.loop)
            pairs.then(Kind.STORE, 0, other=memory, options=(_OWN, visit.thought))
        return self.stored(visit)

    def stored(self, visit: Visit) -> Any:
        pairs: Any = _Pairs(_BESIDE)
        if self._is_cached:
            pairs = _Pairs(_OWN, self._memory(visit.layer, visit.loop), visit.thought)
        return Keys(pairs)

    def source(self, layer: int) -> Keys:
        pairs: Any = _Pairs(_SOURCE, self._memory(layer, None))
        return Keys(pairs)

    def _memory(self, layer: int, loop: int | None) -> Symbol:
        return self.memories.setdefault((layer, loop), Symbol(self.code, 2 * self._features))


def _mixed(states: Symbol, parts: int, results: int, **shares: Any) -> Symbol:
    width = states.width // parts * results
    return states.then(Kind.MIX, width, options=(parts, results), **shares)
