"""The cache as one decoding step sees it. C reads the same places, without any of these masks."""

import torch
from torch import Tensor

from depthplug.nn.cache import Cache, Places
from depthplug.nn.keys import Keys, Visit
from depthplug.nn.relative import RelativeBias


class Step:
    """The `KeyStore` of so many queries a sentence. All layers share its slots and its masks."""

    def __init__(
        self, cache: Cache, places: Places, time: int, relative: RelativeBias | None
    ) -> None:
        cache.reserve(places.longest)
        self.cache, self.places, self._time, self._relative = cache, places, time, relative
        self.positions: Tensor | None = places.positions
        self._slots: Tensor | None = None
        self._masks: dict[int, Tensor | None] = {}

    def store(self, visit: Visit, pairs: Tensor) -> Keys:
        plane = self._plane(visit).flatten(0, 1)[visit.thought :]
        if self._slots is None:
            self._slots = self._new_slots()
        plane.index_copy_(0, self._slots, pairs[:, :, -plane.size(1) :].flatten(0, 1).to(plane))
        return self.stored(visit)

    def stored(self, visit: Visit) -> Keys:
        if visit.thought not in self._masks:
            self._masks[visit.thought] = self._mask(visit.thought)
        used = self.places.longest * self.cache.beam * self.cache.per_token
        pairs = self._plane(visit)[:, :used].to(self.cache.mask)
        return Keys(pairs, self._masks[visit.thought], self.places.rows)

    def source(self, layer: int) -> Keys:
        cache, mask = self.cache, self.cache.mask
        pairs = cache.source[cache.source_planes[layer]]
        if self.places.are_static:
            return Keys(pairs.to(mask), mask)
        time = max(kinds := set(cache.sources.values()))[0]
        hiding = None if kinds == {(time, False)} else mask[..., :time]
        return Keys(pairs[:, :time].to(mask), hiding, self.places.rows)

    def _plane(self, visit: Visit) -> Tensor:
        return self.cache.own[self.cache.planes[visit.layer, visit.loop]]

    def _new_slots(self) -> Tensor:
        """(sentences × time,), among those of all rows."""
        places, (_, count, size, _) = self.places, self.cache.own.shape
        slots = places.positions.expand(-1, self._time)
        if places.history is not None:
            slots = places.running(places.history)[:, : self._time].gather(2, slots[:, :, None])
        if places.rows is None:
            starts = torch.arange(0, count * size, size, device=slots.device)
        else:
            starts = places.rows * size
        return starts[:, None].add(slots.flatten(1), alpha=self.cache.per_token).flatten()

    def _mask(self, thought: int) -> Tensor | None:
        """(cache rows, heads or 1, time, used slots). An idle row sees its first position."""
        places, cache, relative = self.places, self.cache, self._relative
        beam, positions, device = cache.beam, places.positions, cache.own.device
        if places.are_even and beam == cache.per_token == 1 and relative is None:
            return None
        if places.rows is not None:
            whole = positions.new_zeros(cache.rows, positions.size(1))
            positions = whole.index_copy_(0, places.rows, positions)
        offsets = torch.arange(places.longest, device=device) - positions[:, :, None]
        ahead = offsets[..., None, None]  # (rows, time, position, hypothesis, thought)
        if cache.per_token > 1:
            ahead = ahead + (torch.arange(cache.per_token, device=device) > thought)
        hidden = ahead > 0
        if places.history is not None:
            slots = torch.arange(places.longest * beam, device=device).view(-1, beam, 1)
            hidden = hidden | slots.ne(places.history[:, : self._time, : len(slots), None, None])
        seen = cache.mask.new_zeros(()) if relative is None else relative(offsets)[..., None, None]
        return torch.where(hidden[:, None], -torch.inf, seen).flatten(3)
