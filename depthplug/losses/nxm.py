"""The N×M loss of Dabre & Fujita 2019 (arXiv 1908.10118, algorithm 1), exact and sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.losses.cell_weights import CellWeights
from depthplug.losses.cross_entropy import CrossEntropy
from depthplug.losses.distillation import deepest_states, distillation_term
from depthplug.losses.exits import Batch, exit_cross_entropy, loss_constant, real_tokens
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.stack import zero_of


class NxMResult(NamedTuple):
    """A loss and what the logs show of it.

    Attributes:
        loss: the weighted, label-smoothed loss. It alone has a gradient.
        nll: the same without label smoothing.
        cell_losses: (N, M), each cell's smoothed loss, summed over the tokens that it saw.
        cell_tokens: (N, M), how many those were.
    """

    loss: Tensor
    nll: Tensor
    cell_losses: Tensor
    cell_tokens: Tensor


def stratified_depths(
    choices: Tensor, permutation: Tensor, offset: Tensor | int, passes: int = 1
) -> Tensor:
    """n_b = R[(π(b) + r) mod K]: uniform for each sentence, and even within the batch.

    Args:
        choices: (K,), the depths R.
        permutation: (batch,), π.
        offset: r, in 0..K-1.
        passes: each further pass shifts r, so that a sentence's depths are evenly spaced.

    Returns:
        (passes × batch,), a pass at a time.
    """
    shifts = torch.arange(passes, device=choices.device) * len(choices) // passes
    return choices[(permutation + offset + shifts[:, None]).flatten() % len(choices)]


def spaced_exits(exits: int, count: int, sentences: int, passes: int = 1) -> Tensor:
    """For each sentence, `count` different exits from 0..exits-1 in each pass, ascending.

    They are evenly spaced from a start that is uniform for each sentence, and even within the
    batch. Later passes take the exits between those of the first.

    Returns:
        (count, passes × sentences) on the CPU, a pass at a time.
    """
    count = min(count, exits)
    start = torch.zeros(sentences, dtype=torch.long, device="cpu")
    if count < exits:
        start = torch.randperm(sentences, device="cpu") + torch.randint_like(start[:1], exits)
    steps = torch.arange(count * passes, device="cpu") * exits // (count * passes)
    return ((steps.view(count, passes, 1) + start).flatten(1) % exits).sort(dim=0).values


@dataclass(frozen=True)
class NxMLoss:
    """L = Σ w(n, m) · loss(n, m), where cell (n, m) has n encoder and m decoder layers.

    A language model has None for an encoder, and one row of cells.

    Attributes:
        distillation: the share of each other cell's target that is the deepest cell's prediction.
    """

    weights: CellWeights
    smoothing: float = 0.0
    chunk_rows: int | None = None
    distillation: float = 0.0

    @property
    def encoder_depths(self) -> list[int]:
        """The encoder depths that have any weight."""
        return [n for n, row in enumerate(self.weights, 1) if any(row)]

    def exact(
        self, encoder: Encoder | None, decoder: Decoder, batch: Batch, *, every_cell: bool = False
    ) -> NxMResult:
        """One encoder pass, and a decoder pass for each encoder depth.

        Cells of weight 0 are skipped, unless `every_cell` asks for their losses.
        """
        weights = loss_constant(self.weights, decoder, batch)
        exits = {
            n: depths
            for n, row in enumerate(self.weights, 1)
            if (depths := [m for m, weight in enumerate(row, 1) if weight or every_cell])
        }
        loss, nll = weights.new_zeros(()), weights.new_zeros(())
        losses, tokens = torch.zeros_like(weights), torch.zeros_like(weights)
        real = real_tokens(decoder, batch)
        teacher = deepest_states(encoder, decoder, batch) if self.distillation else None
        sources = [None] if encoder is None else encoder.encode(batch.src_tokens, list(exits))
        for (n, depths), source in zip(exits.items(), sources, strict=True):
            columns = [m - 1 for m in depths]
            row_weights = weights[n - 1, columns][:, None]
            padded = decoder.decode(batch.prev_output_tokens, source, depths)
            states = [one.flatten(0, 1).index_select(0, real) for one in padded]
            cells = n, real.new_tensor(depths)[:, None]
            terms = self._classify(decoder, batch, states, cells, real, row_weights, teacher)
            loss, nll = loss + terms.total, nll + (terms.nll * row_weights).sum()
            losses[n - 1, columns] = terms.smoothed.sum(dim=1)
            tokens[n - 1, columns] = len(real)
        ran = max(exits), max(depths[-1] for depths in exits.values())
        return NxMResult(loss + _idle_layers(encoder, decoder, *ran), nll, losses, tokens)

    def sampled(
        self,
        encoder: Encoder | None,
        decoder: Decoder,
        batch: Batch,
        depths: Tensor | None = None,
        *,
        exits_per_token: int | None = None,
        passes: int = 1,
    ) -> NxMResult:
        """An unbiased estimate: in each decoder pass, each sentence draws one encoder depth.

        Args:
            depths: (passes × batch,) on the CPU, in place of the random draw.
            exits_per_token: in a pass, each sentence draws only so many exits, and runs no higher.
            passes: at most one for each encoder depth is made. They run as one larger batch.
        """
        weights = loss_constant(self.weights, decoder, batch)
        choices = torch.tensor(self.encoder_depths, device="cpu")  # So no depth is waited for.
        passes = min(passes, len(choices))
        if depths is None:
            permutation = torch.randperm(len(batch.target), device=choices.device)
            offset = torch.randint(len(choices), (), device=choices.device)
            depths = stratified_depths(choices, permutation, offset, passes)
        exits = [m for m, column in enumerate(zip(*self.weights, strict=True), 1) if any(column)]
        teacher = None
        if self.distillation:
            teacher = deepest_states(encoder, decoder, batch).repeat(passes, 1)
        source = None
        if encoder is not None:
            source = encoder.encode_each(batch.src_tokens, depths.view(passes, -1))
        batch = Batch(*(tokens.repeat(passes, 1) for tokens in batch))
        count = exits_per_token or len(exits)
        drawn = spaced_exits(len(exits), count, len(batch.target) // passes, passes)
        drawn = choices.new_tensor(exits)[drawn]
        states = decoder.decode_each(batch.prev_output_tokens, source, drawn)

        real = real_tokens(decoder, batch)
        states, owners = states.flatten(1, 2).index_select(1, real), real // batch.target.size(1)
        n, m = (one.to(real.device, non_blocking=True) for one in (depths, drawn))
        cells = n[owners] - 1, m[:, owners] - 1
        token_weights = weights[cells] * (len(choices) * len(exits) / (passes * len(drawn)))
        at = cells[0] + 1, cells[1] + 1
        terms = self._classify(decoder, batch, states.unbind(0), at, real, token_weights, teacher)

        def by_cell(values: Tensor) -> Tensor:
            return torch.zeros_like(weights).index_put_(cells, values, accumulate=True)

        return NxMResult(
            terms.total + _idle_layers(encoder, decoder, int(depths.max()), int(drawn.max())),
            (terms.nll * token_weights).sum(),
            by_cell(terms.smoothed),
            by_cell(torch.ones_like(terms.smoothed)),
        )

    def _classify(
        self,
        decoder: Decoder,
        batch: Batch,
        states: Sequence[Tensor],
        cells: tuple[Tensor | int, Tensor],
        real: Tensor,
        weights: Tensor,
        teacher: Tensor | None,
    ) -> CrossEntropy:
        """The loss of the `real` tokens' (tokens, width) states, which are of `cells` (n, m).

        Distillation changes the total alone, so that the logs compare with those of other runs.
        """
        n, m = cells
        common = decoder, states, m, batch.target.flatten()[real]
        smoothing, rows = self.smoothing, self.chunk_rows
        terms = exit_cross_entropy(*common, weights, smoothing=smoothing, chunk_rows=rows)
        if teacher is None:
            return terms
        students = m.lt(decoder.config.layers) | (n < len(self.weights))
        shares = weights * students * self.distillation
        added = distillation_term(*common, shares, teacher, smoothing=smoothing, chunk_rows=rows)
        return terms._replace(total=terms.total + added)


def _idle_layers(encoder: Encoder | None, decoder: Decoder, n: int, m: int) -> Tensor | float:
    """Zero, as a function of the layers above (n, m)."""
    idle = () if encoder is None else encoder.layers[n:].parameters()
    return zero_of([*idle, *decoder.layers[m:].parameters()])
