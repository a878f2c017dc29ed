"""What an attention looks at, and the interface of whatever keeps that between calls."""

from typing import NamedTuple, Protocol

from torch import Tensor

from depthplug.nn.rows import Rows


class Keys(NamedTuple):
    """The keys and values of one attention.

    Attributes:
        pairs: (batch, key time, 2 × the heads' features), or None if they follow the queries.
        mask: additive, and broadcasts to (batch, heads, time, key time).
        sentences: the row here of each sentence that has queries, unless those are all in order.
        rows: those of the sentences' hypotheses that have queries, unless all do.
    """

    pairs: Tensor | None
    mask: Tensor | None = None
    sentences: Tensor | None = None
    rows: Rows | None = None

    def spread(self, queries: Tensor) -> Tensor:
        """To the rows of their keys, with zeros in the gaps. No key is copied."""
        queries = queries if self.rows is None else self.rows.spread(queries)
        if self.sentences is None or self.pairs is None:
            return queries
        whole = queries.new_zeros(len(self.pairs), *queries.shape[1:])
        return whole.index_copy_(0, self.sentences, queries)

    def gather(self, states: Tensor) -> Tensor:
        """The inverse of `spread`."""
        states = states if self.sentences is None else states.index_select(0, self.sentences)
        return states if self.rows is None else self.rows.take(states)


class Visit(NamedTuple):
    """One of a token's passes through a layer: in which loop, and for which of its thoughts."""

    layer: int
    loop: int = 0
    thought: int = 0


class KeyStore(Protocol):
    positions: Tensor | None
    """As `Context.positions`, for all rows."""

    def store(self, visit: Visit, pairs: Tensor) -> Keys:
        """Keep the keys and values that are the last features of `pairs`, and return all so far."""

    def stored(self, visit: Visit) -> Keys:
        """What `store` has returned."""

    def source(self, layer: int) -> Keys:
        """Those that the layer has made of the source."""
