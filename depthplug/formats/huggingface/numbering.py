"""A published model's tokens under fairseq's numbers, which start <s>, <pad>, </s>, <unk>.

All else may then take those four for granted, and so may fairseq.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from depthplug.text.dictionary import SPECIAL_SYMBOLS

_NEVER = -1000.0  # A logit with this bias has a probability of 0, and fits fp16.
_BREAKS = str.maketrans("\n\r", "\u2028\u2029")  # A dictionary has a symbol on each line.


@dataclass(frozen=True)
class Numbering:
    """Of one side.

    Attributes:
        dictionary: the text of its file.
        rows: for each of our indices, the model's own. None if they agree.
    """

    dictionary: str
    rows: Tensor | None

    @classmethod
    def of(cls, symbols: dict[str, int], size: int, pad: int, start: int) -> "Numbering":
        """Where the numbers differ, <s> is one more row: a copy of the decoder's `start`."""
        special = [pad, symbols["</s>"], symbols["<unk>"]]
        agrees = special == [1, 2, 3] and symbols.get("<s>") == 0
        taken = {0, *special} if agrees else set(special)
        others = [index for index in range(size) if index not in taken]
        names = {index: one for one, index in symbols.items() if one not in SPECIAL_SYMBOLS}
        lines = (f"{names.get(one, f'madeupword{one}').translate(_BREAKS)} 1\n" for one in others)
        return cls("".join(lines), None if agrees else torch.tensor([start, *special, *others]))

    @classmethod
    def after_specials(cls, size: int, start: int) -> "Numbering":
        """For text that is read as indices. Our special symbols are new rows, copies of `start`."""
        rows = torch.tensor([*[start] * len(SPECIAL_SYMBOLS), *range(size)])
        return cls("".join(f"madeupword{one} 1\n" for one in range(size)), rows)

    def new_bias(self) -> Tensor:
        """After `after_specials`, the classifier's, which keeps those out of the softmax."""
        assert self.rows is not None
        return torch.zeros(len(self.rows)).index_fill_(
            0, torch.arange(len(SPECIAL_SYMBOLS)), _NEVER
        )

    def table(self, given: Tensor) -> Tensor:
        return given if self.rows is None else given.index_select(0, self.rows)

    def bias(self, given: Tensor | None) -> Tensor | None:
        """The classifier's. It keeps a new <s> out of the softmax."""
        if self.rows is None:
            return given
        bias = torch.zeros(len(self.rows)) if given is None else given.float()[self.rows]
        return bias.index_fill_(0, torch.tensor([0]), _NEVER)
