"""The hypotheses of a decoding step that have not left yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor


def sent(numbers: Sequence[int], device: torch.device) -> Tensor:
    """On the device, without a wait for its queue."""
    return torch.tensor(numbers, dtype=torch.long, device="cpu").to(device, non_blocking=True)


@lru_cache(maxsize=8192)
@torch.inference_mode(False)
def constant(
    values: tuple[object, ...], device: torch.device, dtype: torch.dtype = torch.long
) -> Tensor:
    """Nested tuples as a tensor that nobody may change. Only its first use copies from the host."""
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


@dataclass(frozen=True)
class Rows:
    """Some hypotheses, which a layer gets as a (rows, 1, width) batch.

    Attention alone must know their sentences, as keys are kept by sentence. It works on a grid
    of those sentences that have any such hypothesis.

    Attributes:
        flat: (rows,), in the flattened (sentences, hypotheses) of the whole batch.
        sentences: the grid's rows, or None for all sentences.
        places: (rows,), in the flattened grid, or None if they fill it.
        shape: of the grid, (sentences, hypotheses).
        whole: the same of the whole batch.
    """

    flat: Tensor
    sentences: Tensor | None
    places: Tensor | None
    shape: tuple[int, int]
    whole: tuple[int, int]

    @classmethod
    def among(cls, rows: Sequence[int], whole: tuple[int, int], device: torch.device) -> "Rows":
        """From ascending places in the flattened `whole`. Nothing waits for the device."""
        sentences, hypotheses = whole
        owners = list(dict.fromkeys(row // hypotheses for row in rows))
        ranks = {owner: rank for rank, owner in enumerate(owners)}
        places = [ranks[row // hypotheses] * hypotheses + row % hypotheses for row in rows]
        parts = sent([*rows, *owners, *places], device).split([len(rows), len(owners), len(rows)])
        return cls(
            parts[0],
            None if len(owners) == sentences else parts[1],
            None if len(rows) == len(owners) * hypotheses else parts[2],
            (len(owners), hypotheses),
            whole,
        )

    def hiding(self, mask: Tensor | None) -> Tensor | None:
        return None if mask is None else self.select(mask)

    def select(self, by_sentence: Tensor) -> Tensor:
        """(all sentences, ...) to (the grid's sentences, ...)."""
        return (
            by_sentence if self.sentences is None else by_sentence.index_select(0, self.sentences)
        )

    def spread(self, states: Tensor) -> Tensor:
        """(rows, 1, width) to the grid's (sentences, hypotheses, width), with zeros in the gaps."""
        if self.places is not None:
            grid = states.new_zeros(self.shape[0] * self.shape[1], 1, states.size(2))
            states = grid.index_copy_(0, self.places, states)
        return states.view(*self.shape, -1)

    def gather(self, grid: Tensor) -> Tensor:
        """The inverse of `spread`."""
        states = grid.reshape(-1, 1, grid.size(2))
        return states if self.places is None else states.index_select(0, self.places)
