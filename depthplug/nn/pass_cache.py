"""The keys and values of a recurrent decoder's training passes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from depthplug.nn.keys import Keys, Visit


@dataclass
class PassCache:
    """The `KeyStore` of passes over whole targets, which share each layer's `sources`.

    It changes no tensor, as autograd needs them all, and a checkpointed layer runs twice.

    Attributes:
        features: of a key and a value.
        kept: the pass's own keys and values, if a later one is to overwrite them in part.
        earlier: those of the pass before, and the (places,) at which this one overwrites them.
    """

    sources: Mapping[int, Keys]
    features: int
    kept: dict[Visit, Tensor] | None = field(default_factory=dict)
    earlier: tuple[Mapping[Visit, Tensor], Tensor] | None = None
    positions: Tensor | None = None

    def store(self, visit: Visit, pairs: Tensor) -> Keys:
        pairs = pairs[:, :, -self.features :]
        if self.earlier is not None:
            pairs = self.earlier[0][visit].index_copy(1, self.earlier[1], pairs)
        if self.kept is not None:
            self.kept.setdefault(visit, pairs)
        return Keys(pairs)

    def stored(self, visit: Visit) -> Keys:
        return Keys((self.kept or {})[visit])

    def source(self, layer: int) -> Keys:
        return self.sources[layer]

    def overwriting(self, places: Tensor) -> "PassCache":
        """That of a pass over some (places,) alone, which sees this one's keys at the others."""
        return PassCache(self.sources, self.features, {}, (self.kept or {}, places), places[None])
