"""The losses of the Depth-Adaptive Transformer: Elbayad et al. 2020 (arXiv 1910.10073)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.losses.cross_entropy import CrossEntropy
from depthplug.losses.exits import Batch, exit_cross_entropy, loss_constant, real_tokens
from depthplug.losses.oracles import sequence_oracle, token_oracle
from depthplug.nn.context import Source
from depthplug.nn.decoder import Decoder
from depthplug.nn.halting import Halting, SequenceHalting


class HaltingResult(NamedTuple):
    """L_exit, and the oracle's and the classifier's exits, each summed over the tokens."""

    loss: Tensor
    oracle_exits: Tensor
    chosen_exits: Tensor


class AdaptiveResult(NamedTuple):
    """A loss and what the logs show of it.

    Attributes:
        loss: L_dec + α L_exit. It alone has a gradient.
        nll: L_dec without label smoothing.
        exit_losses: (exits,), each one's smoothed loss. Mixed training has none.
    """

    loss: Tensor
    nll: Tensor
    exit_losses: Tensor | None = None
    halting: HaltingResult | None = None


def scale_gradient(value: Tensor, factor: float) -> Tensor:
    """Appendix A: the same value, whose gradient is multiplied by `factor`."""
    constant = value.detach()
    return constant + factor * (value - constant)


def gradient_factors(gamma: float | None, layers: int) -> list[float]:
    """γ_n = γ (N - n), except that the last exit keeps its gradient."""
    return [
        1.0 if gamma is None or n == layers else gamma * (layers - n) for n in range(1, layers + 1)
    ]


def scaled_exits(
    decoder: Decoder, tokens: Tensor, source: Source | None, factors: Sequence[float]
) -> list[Tensor]:
    """All (batch, time, width) exits. Layer n > 1 scales its input's gradient by 1/γ_n."""
    stream, context = decoder.start(tokens, source)
    exits = []
    for depth, factor in enumerate(factors, 1):
        if depth > 1 and factor != 1:
            stream = decoder.residual.combine(partial(scale_gradient, factor=1 / factor), stream)
        stream = decoder.run(stream, context, depth, depth - 1)
        exits.append(decoder.read_exit(stream, depth))
    return exits


@dataclass(frozen=True, kw_only=True)
class AdaptiveLoss:
    """L = L_dec + α L_exit (equation 7). Without a halting classifier it is L_dec.

    Attributes:
        weights: ω, one for each exit. They sum to 1.
        gamma: of gradient scaling, or None for none.
        oracle: "likelihood" or "correctness".
        sigma, penalty: the oracle's σ and λ.
    """

    weights: Sequence[float]
    smoothing: float = 0.0
    chunk_rows: int | None = None
    gamma: float | None = None
    alpha: float = 1.0
    oracle: str = "correctness"
    sigma: float = 0.0
    penalty: float = 0.1

    def aligned(self, decoder: Decoder, source: Source | None, batch: Batch) -> AdaptiveResult:
        """Equation 4: one pass, with a loss at every exit."""
        factors = gradient_factors(self.gamma, len(self.weights))
        states = scaled_exits(decoder, batch.prev_output_tokens, source, factors)
        weights, scales = loss_constant([self.weights, factors], decoder, batch)[:, :, None]
        terms = self._classify(decoder, batch, states, None, weights * scales)
        # The factors change the gradient alone.
        loss = (terms.smoothed * weights).sum() + (terms.total - terms.total.detach())
        result = AdaptiveResult(loss, (terms.nll * weights).sum(), terms.smoothed.sum(dim=1))
        if decoder.halting is None:
            return result
        return self._with_halting(result, decoder, decoder.halting, source, batch, states, terms)

    def mixed(
        self, decoder: Decoder, source: Source | None, batch: Batch, paths: Tensor
    ) -> AdaptiveResult:
        """Equation 5: a pass with state copying for each of the (paths, batch, time) exits.

        A halting classifier costs one more pass, as its oracle needs each token at every exit.
        """
        tokens = batch.prev_output_tokens
        states = [decoder.decode_path(tokens, source, path) for path in paths]
        weight = loss_constant([1 / len(paths)], decoder, batch)
        terms = self._classify(decoder, batch, states, paths, weight)
        result = AdaptiveResult(terms.total, (terms.nll * weight).sum())
        if decoder.halting is None:
            return result
        states = decoder.decode(tokens, source, list(range(1, len(self.weights) + 1)))
        with torch.no_grad():
            terms = self._classify(decoder, batch, states, None, weight)
        return self._with_halting(result, decoder, decoder.halting, source, batch, states, terms)

    def _classify(
        self,
        decoder: Decoder,
        batch: Batch,
        states: Sequence[Tensor],
        paths: Tensor | None,
        weights: Tensor,
    ) -> CrossEntropy:
        """The loss of (batch, time, width) states: one for each path, or else for each exit."""
        real = real_tokens(decoder, batch)
        if paths is None:
            exits = torch.arange(1, len(states) + 1, device=real.device)[:, None]
        else:
            exits = paths.flatten(1)[:, real]
        return exit_cross_entropy(
            decoder,
            [one.flatten(0, 1).index_select(0, real) for one in states],
            exits,
            batch.target.flatten()[real],
            weights,
            smoothing=self.smoothing,
            chunk_rows=self.chunk_rows,
        )

    def _with_halting(
        self,
        result: AdaptiveResult,
        decoder: Decoder,
        halting: Halting,
        source: Source | None,
        batch: Batch,
        states: Sequence[Tensor],
        terms: CrossEntropy,
    ) -> AdaptiveResult:
        """Add α L_exit (equation 6), given the `states` and `terms` of an aligned pass."""
        assert source is not None
        real = batch.target.ne(decoder.pad)
        scores = terms.nll.new_zeros(*real.shape, len(states))
        scores[real] = (-terms.nll if self.oracle == "likelihood" else terms.correct).t()
        log_probs = halting.log_probs(states, source)
        if isinstance(halting, SequenceHalting):
            targets, counted = sequence_oracle(scores, self.penalty), real.any(dim=1, keepdim=True)
        else:
            targets, counted = token_oracle(scores, self.penalty, self.sigma), real
        loss = -log_probs.gather(2, targets[:, :, None] - 1)[:, :, 0][counted].sum()
        chosen = halting.choose(log_probs.detach())
        summary = HaltingResult(loss.detach(), (targets * real).sum(), (chosen * real).sum())
        return result._replace(loss=result.loss + self.alpha * loss, halting=summary)
