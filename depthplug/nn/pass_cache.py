"""The keys and values of a recurrent decoder's training passes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from torch import Tensor

from depthplug.nn.cache import DecoderCache, LayerCache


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
