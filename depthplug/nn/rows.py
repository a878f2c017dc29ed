"""The hypotheses of a decoding step that have not left yet."""

from dataclasses import dataclass

import torch
from torch import Tensor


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
    """

    flat: Tensor
    sentences: Tensor | None
    places: Tensor | None
    shape: tuple[int, int]

    @classmethod
    def among(cls, rows: Tensor, sentences: int, hypotheses: int) -> "Rows":
        """From ascending places in the flattened (sentences, hypotheses) of the whole batch."""
        owners, ranks = torch.unique_consecutive(rows // hypotheses, return_inverse=True)
        fills = len(rows) == len(owners) * hypotheses
        return cls(
            rows.long().contiguous(),
            None if len(owners) == sentences else owners,
            None if fills else ranks * hypotheses + rows % hypotheses,
            (len(owners), hypotheses),
        )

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
