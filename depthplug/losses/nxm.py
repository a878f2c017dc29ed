"""The N×M loss of Dabre & Fujita 2019 (arXiv 1908.10118, algorithm 1), exact and sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.losses.cell_weights import CellWeights
from depthplug.losses.cross_entropy import CrossEntropy
from depthplug.losses.distillation import deepest_states, distillation_term
from depthplug.losses.draws import chances_of, depths_at, even_points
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
        *,
        exits_per_token: int | None = None,
        passes: int = 1,
    ) -> NxMResult:
        """An unbiased estimate: in each decoder pass, each sentence draws one encoder depth.

        Depths are drawn in proportion to their weights.

        Args:
            exits_per_token: in a pass, each sentence draws only so many exits, and runs no higher.
                Later passes take the exits between those of the first.
            passes: at most one for each encoder depth is made. They run as one larger batch.
        """
        columns = list(map(sum, zip(*self.weights, strict=True)))
        of_rows = chances_of(list(map(sum, self.weights)), passes)
        of_columns = chances_of(columns, exits_per_token or len(columns))
        depths = depths_at(of_rows, even_points(len(batch.target)))
        passes, points = len(depths), even_points(len(batch.target))
        exits = depths_at(of_columns, torch.cat([points + x / passes for x in range(passes)]) % 1)

        teacher = None
        if self.distillation:
            teacher = deepest_states(encoder, decoder, batch).repeat(passes, 1)
        source = None if encoder is None else encoder.encode_each(batch.src_tokens, depths)
        batch = Batch(*(tokens.repeat(passes, 1) for tokens in batch))
        states = decoder.decode_each(batch.prev_output_tokens, source, exits)

        real = real_tokens(decoder, batch)
        states, owners = states.flatten(1, 2).index_select(1, real), real // batch.target.size(1)
        n, m = (one.to(real.device, non_blocking=True) for one in (depths.flatten(), exits))
        cells = n[owners] - 1, m[:, owners] - 1
        weights, by_row, by_column = (
            loss_constant(one, decoder, batch) for one in (self.weights, of_rows, of_columns)
        )
        token_weights = weights[cells] / (by_row[cells[0]] * by_column[cells[1]])
        at = cells[0] + 1, cells[1] + 1
        terms = self._classify(decoder, batch, states.unbind(0), at, real, token_weights, teacher)

        def by_cell(values: Tensor) -> Tensor:
            return torch.zeros_like(weights).index_put_(cells, values, accumulate=True)

        return NxMResult(
            terms.total + _idle_layers(encoder, decoder, int(depths.max()), int(exits.max())),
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
