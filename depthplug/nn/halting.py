"""Halting classifiers: Elbayad et al. 2020 (arXiv 1910.10073), section 3.

Each is one linear layer that gives a distribution q over the decoder's exits. It reads states
after the final norm, which have one scale at all depths.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depthplug.nn.context import Source


class Halting(nn.Module):
    """The linear layer, and the interface for training."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        # One layer has no symmetry to break, and a short training would not unlearn noise.
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, states: Tensor) -> Tensor:
        """(..., inputs) to (..., outputs) logits, in fp32 or wider."""
        logits = F.linear(states, self.linear.weight, self.linear.bias)
        return logits if logits.element_size() >= 4 else logits.float()

    def log_probs(self, exits: Sequence[Tensor], source: Source) -> Tensor:
        """log q from every exit's (batch, time, width) states, as (batch, time or 1, exits)."""
        raise NotImplementedError

    def choose(self, log_probs: Tensor) -> Tensor:
        """(..., exits) log q to the (...) exits that decoding takes by default."""
        return log_probs.argmax(dim=-1) + 1


class SequenceHalting(Halting):
    """Equation 8: one exit for the sentence, from the mean encoder output."""

    def __init__(self, width: int, source_width: int, layers: int) -> None:
        super().__init__(source_width, layers)

    def log_probs(self, exits: Sequence[Tensor], source: Source) -> Tensor:
        return self(source.mean()).log_softmax(dim=1)[:, None]


class MultinomialHalting(Halting):
    """Equation 11: each token's exit, from its state after the first layer."""

    def __init__(self, width: int, source_width: int, layers: int) -> None:
        super().__init__(width, layers)

    def log_probs(self, exits: Sequence[Tensor], source: Source) -> Tensor:
        return self(exits[0]).log_softmax(dim=2)


class GeometricHalting(Halting):
    """Equation 12: after each layer a token halts with probability χ. All layers share w and b."""

    def __init__(self, width: int, source_width: int, layers: int) -> None:
        super().__init__(width, 1)

    def log_probs(self, exits: Sequence[Tensor], source: Source) -> Tensor:
        return geometric_log_probs(torch.cat([self(one) for one in exits], dim=2)[:, :, :-1])

    def probability(self, states: Tensor) -> Tensor:
        """(..., width) to (...), χ."""
        return self(states).sigmoid().squeeze(-1)

    def choose(self, log_probs: Tensor) -> Tensor:
        # χ_n > 1/2 just if q(n) is larger than all later q together.
        later = F.pad(
            log_probs[..., 1:].flip(-1).logcumsumexp(-1).flip(-1), (0, 1), value=-torch.inf
        )
        return (log_probs > later).to(torch.uint8).argmax(dim=-1) + 1


def geometric_log_probs(logits: Tensor) -> Tensor:
    """Equation 13: the (..., N - 1) logits of χ to (..., N) log q."""
    reaches = F.pad(F.logsigmoid(-logits).cumsum(dim=-1), (1, 0))
    return reaches + F.pad(F.logsigmoid(logits), (0, 1))


HALTING = {
    "sequence": SequenceHalting,
    "multinomial": MultinomialHalting,
    "geometric": GeometricHalting,
}
