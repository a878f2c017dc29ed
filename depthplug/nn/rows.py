"""Indices on a device, and the hypotheses of a decoding step that have not left yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor


def to_device(numbers: Sequence[object], device: torch.device) -> Tensor:
    """Whole numbers as a tensor, without a wait for the device's queue."""
    return torch.tensor(numbers, dtype=torch.long, device="cpu").to(device, non_blocking=True)


@lru_cache(maxsize=8192)
@torch.inference_mode(False)
def constant(
    values: tuple[object, ...], device: torch.device, dtype: torch.dtype = torch.long
) -> Tensor:
    """Nested tuples as a tensor that nobody may change. Only its first use copies from the host."""
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


def where(chosen: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """What takes its first argument in the `chosen` places, and else its second."""
    return lambda new, old: new.where(chosen, old)


@dataclass(frozen=True)
class Rows:
    """The hypotheses that leave above a `depth`. A layer gets them as a (rows, 1, width) batch.

    Attributes:
        exits: (sentences, hypotheses, 1), of all.
        flat: (rows,), their places among those.
    """

    exits: Tensor
    depth: int
    flat: Tensor

    @classmethod
    def above(cls, exits: Tensor, depth: int) -> "Rows | None":
        """None if that is all of them."""
        places = [place for place, one in enumerate(exits.flatten().tolist()) if one > depth]
        if len(places) == exits.numel():
            return None
        return cls(exits, depth, to_device(places, exits.device))

    @property
    def is_empty(self) -> bool:
        return not len(self.flat)

    def take(self, whole: Tensor) -> Tensor:
        """These of (sentences, hypotheses, features) states."""
        return whole.reshape(-1, 1, whole.size(2)).index_select(0, self.flat)

    def put(self, whole: Tensor, own: Tensor) -> Tensor:
        """The `whole`, with their `own` states in place of these."""
        return whole.reshape(-1, 1, whole.size(2)).index_copy(0, self.flat, own).view_as(whole)

    def spread(self, own: Tensor) -> Tensor:
        """Among zeros."""
        return self.put(own.new_zeros(*self.exits.shape[:2], own.size(2)), own)
