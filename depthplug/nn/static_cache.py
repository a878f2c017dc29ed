"""A cache whose tensors keep their shapes and addresses from step to step, as a graph needs."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from depthplug.nn.cache import DecoderCache, LayerCache, own_slots


class _StaticLayer(LayerCache):
    """Its slots start as zeros, since a NaN would get through the mask."""

    target: Tensor

    def __init__(self, source: Tensor, places: Tensor, slots: int) -> None:
        super().__init__(slots)
        self.source, self._places = source, places
        self.target = source.new_zeros(*source.shape[:3], slots, source.size(4))

    def append(self, new: Tensor) -> Tensor:
        return self.target.index_copy_(3, self._places, new)


class StaticCache(DecoderCache):
    """Attention sees all its slots, and a step changes no Python value. Sentences cannot leave.

    Attributes:
        steps: how many it has room for.
    """

    _history: Tensor

    def __init__(self, sources: Mapping[int, Tensor], hypotheses: int, steps: int) -> None:
        """`sources` has the source's keys and values for each layer that runs."""
        super().__init__(0)
        like, self.steps, slots = next(iter(sources.values())), steps, steps * hypotheses
        self._step = like.new_zeros(1, 1, dtype=torch.long)
        self._places = torch.arange(-hypotheses, 0, device=like.device)  # of the newest slots
        self._history = like.new_full((len(like), 1, hypotheses, slots), -torch.inf)
        self._static = [_StaticLayer(one, self._places, slots) for one in sources.values()]
        self.layers = dict(zip(sources, self._static, strict=True))

    @property
    def tensors(self) -> list[Tensor]:
        pairs = (one for layer in self._static for one in (layer.source, layer.target))
        return [self._step, self._places, self._history, *(one for one in pairs if one is not None)]

    def grow(self) -> None:
        """Double its room, in new tensors."""
        self.steps, slots = 2 * self.steps, self._history.size(3)
        self._history = F.pad(self._history, (0, slots), value=-torch.inf)
        for layer in self._static:
            layer.target = F.pad(layer.target, (0, 0, 0, slots))

    def next_position(self, first: int, like: Tensor) -> Tensor:
        return self._step + first

    def advance(self, tokens: Tensor, dtype: torch.dtype) -> Tensor:
        self._step.add_(1)
        self._places.add_(tokens.size(1))
        return self._history.index_copy_(3, self._places, own_slots(tokens, dtype))

    def reorder(self, *, sentences: Tensor | None = None, parents: Tensor | None = None) -> None:
        assert sentences is None
        if parents is not None:
            self._history.copy_(self._history.take_along_dim(parents[:, None, :, None], dim=2))
