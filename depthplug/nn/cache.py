"""What a decoder remembers between the steps of a search. The caller says where each token goes."""

import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import Tensor

from depthplug.nn.context import Source
from depthplug.nn.layers import Layer
from depthplug.nn.rows import to_device

ALIGNMENT = 16
"""Fused attention copies a mask whose rows are no multiple of this."""


def bucket(size: int, multiple: int = 1) -> int:
    """The least of 1, 2, 3, 4, 6, 8, 12... times `multiple` that holds `size`."""
    units = -(-size // multiple)
    step = 1 << max(units.bit_length() - 2, 0)
    return -(-units // step) * step * multiple


@dataclass(eq=False)
class Places:
    """Where the (sentences, time) queries of a step are. Taking a token back is a lower position.

    With a `history`, a sentence's queries are its hypotheses. Without, they are the next tokens of
    its only one, whose slots are their positions.

    Attributes:
        positions: (sentences, 1 or time), from 0.
        longest: more than any of them.
        rows: (sentences,), where the cache has them, unless they are all of its rows in order.
        history: (cache rows, beam, positions), the slot of each token of each hypothesis, up to the
            new one. A token at position p has one of the slots from p × beam on.
        parents: (cache rows, beam), the hypothesis that each continues.
        are_even: whether all positions are `longest` - 1.
        are_static: whether a graph may repeat this step, after any other sentences have come in.
        calls: where kernels keep the calls that they can repeat.
    """

    positions: Tensor
    longest: int
    rows: Tensor | None = None
    history: Tensor | None = None
    parents: Tensor | None = None
    are_even: bool = False
    are_static: bool = False
    calls: dict[object, Any] = field(default_factory=dict)

    def running(self, by_row: Tensor) -> Tensor:
        """(cache rows, ...) to (sentences, ...)."""
        return by_row if self.rows is None else by_row.index_select(0, self.rows)


class Cache:
    """A fixed number of rows, each for one sentence at a time. Nothing in it moves with a beam.

    Attributes:
        own: (planes, rows, slots, 2 × the heads' features), keys and values. A token that thinks
            has `per_token` slots in place of each of `Places`.
        planes: by layer and loop.
        source: (layers, rows, source time, the same), and (rows, 1, 1, source time) `mask`.
        source_planes: by layer.
        sources: each row's source time, and whether it has padding.
        memory: (rows, beam, width), the newest states of a decoder that feeds them back.
        room: how many positions it holds.
    """

    def __init__(
        self,
        loops: Sequence[Sequence[Layer]],
        like: Tensor,
        rows: int,
        beam: int,
        per_token: int,
        dtype: torch.dtype | None = None,
    ) -> None:
        """`loops` has the layers of each of a token's walks. `dtype` may narrow keys and values."""
        visits = [(one.index, loop) for loop, layers in enumerate(loops) for one in layers]
        self.planes = {one: plane for plane, one in enumerate(visits)}
        self._crossing = {x.index: x for layers in loops for x in layers if x.has_source}
        self.source_planes = {one: plane for plane, one in enumerate(self._crossing)}
        features = 2 * loops[0][0].self_attn.k_proj.out_features
        self.own = like.new_empty(len(visits), rows, 0, features, dtype=dtype)
        self.source = like.new_empty(len(self._crossing), rows, 0, features, dtype=dtype)
        self.mask = like.new_empty(rows, 1, 1, 0)
        self.memory: Tensor | None = None
        self.sources: dict[int, tuple[int, bool]] = {}
        self.beam, self.per_token, self.room = beam, per_token, 0
        self._used: int | None = None  # No later row has had a sentence, if that is known.

    @property
    def rows(self) -> int:
        return len(self.mask)

    @property
    def tensors(self) -> list[Tensor]:
        return [self.own, self.source, self.mask, *([] if self.memory is None else [self.memory])]

    def reserve(self, positions: int, *, sparse: bool = False) -> None:
        """It is `sparse` if most of that room will stay unused."""
        if positions > self.room:
            self.room = bucket(positions, ALIGNMENT)
            slots = self.room * self.beam * self.per_token
            self.own = _grown(self.own, slots, self._used, sparse=sparse)

    def admit(self, rows: Sequence[int], source: Source, depth: int | None = None) -> None:
        """Give these rows new sentences, which will run no layer above `depth`."""
        (_, time, _), places = source.states.shape, to_device(rows, self.own.device)
        self._used = max(self._used or 0, max(rows) + 1)
        if time > self.source.size(2):
            self.source = _grown(self.source, length := bucket(time, ALIGNMENT), self._used)
            self.mask = _padded(self.mask, length)
        self.mask.index_copy_(0, places, _padded(source.mask, self.mask.size(3)).to(self.mask))
        for plane, layer in enumerate([*self._crossing.values()][:depth]):
            pairs = layer.encoder_attn.project_pairs(source.states)
            self.source[plane, :, :time].index_copy_(0, places, pairs.to(self.source))
        self.sources.update(dict.fromkeys(rows, (time, source.padded)))
        if self.memory is not None:
            self.memory.index_fill_(0, places, 0)
        if self.mask.dtype is torch.float16:  # An overflow of the last would get through a mask.
            self.own.index_fill_(1, places, 0)

    def select(self, rows: Tensor) -> None:
        """Drop, move or repeat rows, as fairseq's own searches ask."""
        self.own, self.source = (one.index_select(1, rows) for one in (self.own, self.source))
        self.mask, self._used = self.mask.index_select(0, rows), None
        self.memory = None if self.memory is None else self.memory.index_select(0, rows)


def _padded(mask: Tensor, time: int) -> Tensor:
    return torch.nn.functional.pad(mask, (0, time - mask.size(3)), value=-torch.inf)


def _grown(pairs: Tensor, slots: int, used: int | None, *, sparse: bool = False) -> Tensor:
    """With zeros, since a NaN would get through a mask. On a CPU, they take no memory yet."""
    shape = *pairs.shape[:2], slots, pairs.size(3)
    if pairs.is_cpu:
        size = math.prod(shape) * pairs.element_size()
        if sparse:  # NumPy asks for huge pages, of which a row's first token would fill one.
            block = torch.frombuffer(mmap.mmap(-1, size + 64, mmap.MAP_PRIVATE), dtype=torch.uint8)
        else:
            block = torch.from_numpy(numpy.zeros(size + 64, numpy.uint8))
        grown = block.narrow(0, -block.data_ptr() % 64, size).view(pairs.dtype).view(shape)
    else:
        grown = pairs.new_zeros(shape)
    if pairs.size(2):
        grown[:, :used, : pairs.size(2)] = pairs[:, :used]
    return grown
