"""What a decoder remembers between the steps of a search."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from depthplug.nn.masks import additive


def own_slots(tokens: Tensor, dtype: torch.dtype) -> Tensor:
    """The (sentences, 1, hypotheses, hypotheses) mask under which each sees only its new slot."""
    others = ~torch.eye(tokens.size(1), dtype=torch.bool, device=tokens.device)
    return additive(others, dtype).expand(len(tokens), 1, -1, -1)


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

    def select(self, moves: "_Moves") -> None:
        if self.source is not None:
            self.source = moves.apply(self.source, self.source.size(3))
        if self.target is not None:
            self.target = moves.apply(self.target, self.used)


class _Moves:
    """Keeps some rows of a buffer. On a CPU, only those that change place are copied."""

    def __init__(self, rows: Tensor) -> None:
        self._rows, self._moves = rows, None
        if rows.is_cpu:
            moves = [(new, old) for new, old in enumerate(rows.tolist()) if new != old]
            if not {new for new, _ in moves} & {old for _, old in moves}:
                self._moves = moves

    def apply(self, buffer: Tensor, used: int) -> Tensor:
        if self._moves is None or len(self._rows) > len(buffer):
            return buffer.index_select(0, self._rows)
        filled = buffer.narrow(3, 0, used)
        for new, old in self._moves:
            filled[new] = filled[old]
        return buffer[: len(self._rows)]


class DecoderCache:
    """The keys and values of a batch of sentences, each with several hypotheses.

    All hypotheses of a sentence write to one row of slots, and a mask says which slots make up
    each one's history. So they share the source keys, and reordering a beam moves no key.

    Attributes:
        layers: by layer index, counted on through any loops. A layer that never runs has no entry.
        position: how many tokens each hypothesis has.
        memory: (sentences, hypotheses, width), the newest state of a recurrent decoder.
        bindings: where kernels keep what they have worked out about this cache.
    """

    def __init__(self, capacity: int) -> None:
        """`capacity` slots are reserved per sentence. It doubles whenever it runs out."""
        self.layers: dict[int, LayerCache] = defaultdict(lambda: LayerCache(capacity))
        self.position = 0
        self.memory: Tensor | None = None
        self.bindings: dict[object, object] = {}
        self._slots = 0
        # (sentences, 1, hypotheses, slots), additive. A lone hypothesis sees all, and needs none.
        self._history: Tensor | None = None
        self._own_slots: Tensor | None = None  # the mask of a step's new slots

    def next_position(self, first: int, like: Tensor) -> Tensor:
        """(1, 1), the row in a table of positions whose `first` row is that of the start symbol."""
        return like.new_full((1, 1), first + self.position)

    def advance(self, tokens: Tensor, dtype: torch.dtype) -> Tensor | None:
        """Give each of (sentences, hypotheses) a new token, and return this step's mask, if any."""
        self.position += 1
        return self.new_slot(tokens, dtype)

    def new_slot(self, tokens: Tensor, dtype: torch.dtype) -> Tensor | None:
        """As `advance`, for a slot that is no token."""
        (sentences, hypotheses), earlier = tokens.shape, self._slots
        self._slots += hypotheses
        if self._history is None:
            if hypotheses == 1:
                return None
            self._history = tokens.new_zeros(sentences, 1, hypotheses, earlier, dtype=dtype)
        mask = self._own_slots
        if mask is None or mask.shape != (sentences, 1, hypotheses, hypotheses):
            mask = self._own_slots = own_slots(tokens, dtype)
        self._history = torch.cat([self._history, mask], dim=3)
        return self._history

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
        self._history, self._slots = mask[:, :, -1:], mask.size(3)
        return mask

    def reorder(self, *, sentences: Tensor | None = None, parents: Tensor | None = None) -> None:
        """Drop, move or repeat sentences, then choose the hypotheses that go on in each.

        Args:
            sentences: (kept,) old rows.
            parents: (kept, hypotheses), the old hypothesis that each new one continues.
        """
        if sentences is not None:
            moves = _Moves(sentences)
            for layer in self.layers.values():
                layer.select(moves)
            self._history = None if self._history is None else self._history[sentences]
        if parents is not None and self._history is not None:
            places = parents[:, None, :, None].expand(-1, -1, -1, self._history.size(3))
            self._history = self._history.gather(2, places)
        if self.memory is not None:
            kept = self.memory if sentences is None else self.memory[sentences]
            self.memory = kept if parents is None else kept.take_along_dim(parents[:, :, None], 1)
