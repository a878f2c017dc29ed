"""What a decoder remembers between the steps of a search."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from depthplug.nn.masks import additive


class LayerCache:
    """One decoder layer's keys and values, each pair stacked on axis 1.

    Attributes:
        source: (sentences, 2, heads, source time, head width), made when the layer first runs.
        target: (sentences, 2, heads, capacity, head width), of which `used` slots are filled.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.used = 0
        self.source: Tensor | None = None
        self.target: Tensor | None = None

    def append(self, new: Tensor) -> Tensor:
        """Store (sentences, 2, heads, new slots, head width) and return all filled slots."""
        self.reserve(new, new.shape)
        filled = self.filled()
        filled.narrow(3, self.used - new.size(3), new.size(3)).copy_(new)
        return filled

    def reserve(self, like: Tensor, shape: Sequence[int]) -> None:
        """Count as filled the slots that `append` would write a tensor of `shape` to."""
        start, stop = self.used, self.used + shape[3]
        if self.target is None or stop > self.target.size(3):
            capacity = self._capacity if stop <= self._capacity else 2 * stop
            grown = like.new_empty(*shape[:3], capacity, shape[4])
            if self.target is not None:
                grown.narrow(3, 0, start).copy_(self.target.narrow(3, 0, start))
            self.target = grown
        self.used = stop

    def filled(self) -> Tensor:
        """(sentences, 2, heads, used, head width)."""
        assert self.target is not None
        return self.target.narrow(3, 0, self.used)

    def select(self, sentences: Tensor, moved: Tensor) -> None:
        """Keep the rows `sentences`, given the places `moved` at which they differ from 0, 1..."""
        if self.source is not None:
            self.source = _select_in_place(self.source, self.source.size(3), sentences, moved)
        if self.target is not None:
            self.target = _select_in_place(self.target, self.used, sentences, moved)


def _select_in_place(buffer: Tensor, used: int, rows: Tensor, moved: Tensor) -> Tensor:
    if len(rows) > len(buffer):
        return buffer[rows]
    filled = buffer.narrow(3, 0, used)
    filled[moved] = filled[rows[moved]]
    return buffer[: len(rows)]


class DecoderCache:
    """The keys and values of a batch of sentences, each with several hypotheses.

    All hypotheses of a sentence write to one row of slots, and a mask says which slots make up
    each one's history. So they share the source keys, and reordering a beam moves no key.

    Attributes:
        layers: by layer index, counted on through any loops. A layer that never runs has no entry.
        position: how many tokens each hypothesis has.
        memory: (sentences, hypotheses, width), the newest state of a recurrent decoder.
    """

    def __init__(self, capacity: int) -> None:
        """`capacity` slots are reserved per sentence. It doubles whenever it runs out."""
        self.layers: dict[int, LayerCache] = defaultdict(lambda: LayerCache(capacity))
        self.position = 0
        self.memory: Tensor | None = None
        self._history: Tensor | None = None  # (sentences, 1, hypotheses, slots), additive
        self._own_slots: Tensor | None = None  # the mask of a step's new slots

    def advance(self, sentences: int, hypotheses: int, like: Tensor) -> Tensor:
        """Give each hypothesis a new token, and return the self-attention mask of this step."""
        self.position += 1
        return self.new_slot(sentences, hypotheses, like)

    def new_slot(self, sentences: int, hypotheses: int, like: Tensor) -> Tensor:
        """As `advance`, for a slot that is no token."""
        mask = self._own_slots
        if mask is None or mask.shape != (sentences, 1, hypotheses, hypotheses):
            others = ~torch.eye(hypotheses, dtype=torch.bool, device=like.device)
            mask = self._own_slots = additive(others, like.dtype).expand(sentences, 1, -1, -1)
        if self._history is not None:
            mask = torch.cat([self._history, mask], dim=3)
        self._history = mask
        return mask

    def advance_from(self, lengths: Tensor, count: int, like: Tensor) -> Tensor:
        """Roll each sentence's one hypothesis back to its first `lengths` tokens, (sentences,).

        Then give it `count` new slots, and return their (sentences, 1, count, slots) causal mask.
        The caller keeps track of the positions.
        """
        future = torch.ones(count, count, dtype=torch.bool, device=like.device).triu_(1)
        hidden = future.expand(len(lengths), 1, -1, -1)
        if self._history is not None:
            kept = self._history.eq(0)
            kept &= kept.cumsum(dim=3) <= lengths.view(-1, 1, 1, 1)
            used = int(kept.nonzero()[:, 3].max()) + 1  # The slots after that are free again.
            for layer in self.layers.values():
                layer.used = used
            hidden = torch.cat([~kept[..., :used].expand(-1, -1, count, -1), hidden], dim=3)
        mask = additive(hidden, like.dtype)
        self._history = mask[:, :, -1:]
        return mask

    def reorder(self, *, sentences: Tensor | None = None, parents: Tensor | None = None) -> None:
        """Drop, move or repeat sentences, then choose the hypotheses that go on in each.

        Args:
            sentences: (kept,) old rows. Only those that change place are copied.
            parents: (kept, hypotheses), the old hypothesis that each new one continues.
        """
        if self._history is None:
            return
        if sentences is not None:
            places = torch.arange(len(sentences), device=sentences.device)
            moved = places[sentences != places]
            for layer in self.layers.values():
                layer.select(sentences, moved)
            self._history = self._history[sentences]
        if parents is not None:
            places = parents[:, None, :, None].expand(-1, -1, -1, self._history.size(3))
            self._history = self._history.gather(2, places)
        if self.memory is not None:
            kept = self.memory if sentences is None else self.memory[sentences]
            self.memory = kept if parents is None else kept.take_along_dim(parents[:, :, None], 1)


class _PassLayer(LayerCache):
    """Changes no tensor, as autograd needs them all, and a checkpointed layer runs twice."""

    def __init__(self, keep: bool) -> None:
        super().__init__(0)
        self._keep = keep
        self.earlier: tuple[Tensor, Tensor] | None = None  # pairs, and the places to overwrite

    def append(self, new: Tensor) -> Tensor:
        if self.earlier is not None:
            new = self.earlier[0].index_copy(3, self.earlier[1], new)
        if self._keep and self.target is None:
            self.target = new
        return new


class PassCache(DecoderCache):
    """For training passes over whole targets. They share each layer's `sources` keys and values.

    With `keep`, a pass's own are kept too, for a later one to overwrite in part.
    """

    def __init__(self, sources: Sequence[Tensor] | None, *, keep: bool) -> None:
        super().__init__(0)
        self._sources = sources
        self.layers = defaultdict(lambda: _PassLayer(keep))
        for index, pairs in enumerate(sources or ()):
            self.layers[index].source = pairs

    def overwriting(self, places: Tensor) -> "PassCache":
        """That of a pass over some (places,) alone, which sees this one's keys at the others."""
        cache = PassCache(self._sources, keep=True)
        for index, layer in self.layers.items():
            assert layer.target is not None
            cast(_PassLayer, cache.layers[index]).earlier = layer.target, places
        return cache
