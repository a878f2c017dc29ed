"""From exit states to logits, over all target types or a batch's shortlists."""

from collections.abc import Callable

from torch import Tensor

from depthplug.nn.decoder import Decoder
from depthplug.nn.masks import additive
from depthplug.nn.projection import Projection
from depthplug.search.shortlist import Columns


class Classifier:
    """Serves one batch. With `columns`, the search's tokens are places among those."""

    def __init__(self, decoder: Decoder, columns: Columns | None = None) -> None:
        self.decoder = decoder
        self._columns = columns
        self._kernels: dict[Projection, Callable[[Tensor], Tensor]] = {}
        self._mask = None  # (sentences, 1, columns)
        if columns is not None and len(columns.allowed) > 1:
            self._mask = additive(~columns.allowed[:, None], decoder.dtype)

    def types(self, tokens: Tensor) -> Tensor:
        """The search's tokens as indices in the dictionary."""
        return tokens if self._columns is None else self._columns.types.take(tokens)

    def logits(self, states: Tensor, depth: int, owners: Tensor | None = None) -> Tensor:
        """(..., width) states of the exit at `depth` to (..., types or columns).

        Args:
            owners: the sentence of each of (rows, width) states. Without it, the states are in
                the order of the sentences, and each has equally many.
        """
        return self._hide(self._multiply(states, self.decoder.projection_at(depth)), owners)

    def logits_by(self, view: Decoder, states: Tensor) -> Tensor:
        """As `logits`, by the classifier that another `view` of the decoder has at its depth."""
        return self._hide(self._multiply(states, view.projection_at(view.depth)), None)

    def logits_each(self, states: Tensor, exits: Tensor | int) -> Tensor:
        """As `logits`, for (rows, width) states that may each have their own exit, (rows,)."""
        if isinstance(exits, int):
            return self.logits(states, exits)
        config = self.decoder.config
        if not config.untied_exits:
            return self.logits(states, config.layers)
        logits = None
        for depth in exits.unique().tolist():
            rows = exits.eq(depth).nonzero()[:, 0]
            part = self._multiply(states[rows], self.decoder.projection_at(depth))
            if logits is None:
                logits = part.new_empty(len(states), part.size(1))
            logits.index_copy_(0, rows, part)
        assert logits is not None
        return self._hide(logits, None)

    def reorder(self, sentences: Tensor) -> None:
        """Keep these rows of the batch."""
        if self._mask is not None:
            self._mask = self._mask[sentences]

    def _multiply(self, states: Tensor, projection: Projection) -> Tensor:
        if self._columns is None:
            return projection(states)
        if projection not in self._kernels:
            self._kernels[projection] = projection.part(self._columns.types)
        return self._kernels[projection](states)

    def _hide(self, logits: Tensor, owners: Tensor | None) -> Tensor:
        if self._mask is not None:
            mask = self._mask if owners is None else self._mask[owners]
            logits.view(len(mask), -1, mask.size(2)).add_(mask)
        return logits
