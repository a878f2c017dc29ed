"""What all layers of one walk see beside the stream."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from depthplug.nn.feedback import Memory
from depthplug.nn.keys import Keys, KeyStore, Visit
from depthplug.nn.projection import Projection
from depthplug.nn.rows import Rows


@dataclass(frozen=True)
class Source:
    """An encoder exit.

    Attributes:
        states: (batch, source time, source width).
        mask: (batch, 1, 1, source time).
        padded: False if the mask is known to hide nothing. Attention is fastest without one.
    """

    states: Tensor
    mask: Tensor
    padded: bool = True

    def select(self, rows: Tensor) -> "Source":
        return Source(
            self.states.index_select(0, rows), self.mask.index_select(0, rows), self.padded
        )

    def mean(self) -> Tensor:
        """(batch, source width), over the positions that are no padding."""
        real = self.mask[:, 0, 0, :, None].eq(0)
        # Divided first, so that the sum cannot overflow in fp16.
        return (self.states.masked_fill(~real, 0) / real.sum(dim=1, keepdim=True)).sum(dim=1)


class Context(NamedTuple):
    """A walk over whole texts has a `mask` and any `source`. A decoding step's `cache` has both.

    With `rows`, the stream holds only those hypotheses, and all else is of the whole batch.
    With (batch, layers) `gates`, every layer runs, and they scale what it writes.
    `watch` is given each cross-attention's (batch, heads, time, source time) shares, in fp32 and
    for a source without padding.
    """

    mask: Tensor | None = None
    source: Source | None = None
    cache: KeyStore | None = None
    rows: Rows | None = None
    gates: Tensor | None = None
    memory: Memory | None = None
    loop: int = 0
    thought: int = 0
    has_position_bias: bool = False
    watch: Callable[[Tensor], None] | None = None

    @property
    def positions(self) -> Tensor | None:
        """Of the stream's states, (batch or 1, time or 1), or None if those are their times."""
        found = None if self.cache is None else self.cache.positions
        if found is None or self.rows is None:
            return found
        return self.rows.take(found[:, :, None].expand_as(self.rows.exits))[:, 0]

    def select(self, sentences: Tensor) -> "Context":
        """Of a walk over whole texts, for some rows of its batch."""
        assert self.mask is not None
        source = self.source and self.source.select(sentences)
        return Context(self.mask.index_select(0, sentences), source)

    def own_keys(self, layer: int, pairs: Tensor) -> Keys:
        """With the new `pairs` among them. Those of `rows` must be stored already."""
        if self.cache is None:
            return Keys(None, self.mask)
        visit = Visit(layer, self.loop, self.thought)
        if self.rows is not None:
            return self.cache.stored(visit)._replace(rows=self.rows)
        keys = self.cache.store(visit, pairs)
        return keys if self.mask is None else keys._replace(mask=self.mask)

    def source_keys(self, layer: int, project: Projection) -> Keys:
        if self.cache is not None:
            return self.cache.source(layer)._replace(rows=self.rows)
        source = self.source
        assert source is not None
        return Keys(project(source.states), source.mask if source.padded else None)
