"""What is known of a model beside its options and weights."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Traits:
    """A published model brings them along, and they stay through exports and further training.

    Attributes:
        generation: its own defaults for the options of a translation.
        only_depths: by stack, if it is known that no others were trained.
        block_pair: of a model with several language pairs, the one that its exit blocks learned.
        default_pair: of such a model, the one for which no language need be named.
        routes: by stack, the layers, from 1, of each depth that skips others than the top ones.
    """

    generation: Mapping[str, Any] = field(default_factory=dict)
    only_depths: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    block_pair: str | None = None
    default_pair: str | None = None
    routes: Mapping[str, tuple[tuple[int, ...], ...]] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        """Plain data, which is empty for a model without any."""
        return {key: value for key, value in asdict(self).items() if value}

    @classmethod
    def of_record(cls, record: Mapping[str, Any]) -> "Traits":
        """The inverse of `record`. Other keys are left alone."""
        depths = {name: tuple(one) for name, one in record.get("only_depths", {}).items()}
        pairs = record.get("block_pair"), record.get("default_pair")
        routes = {name: tuple(map(tuple, one)) for name, one in record.get("routes", {}).items()}
        return cls(dict(record.get("generation", {})), depths, *pairs, routes)
