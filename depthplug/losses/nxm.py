"""The N×M loss of Dabre & Fujita 2019 (arXiv 1908.10118, algorithm 1), exact and sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from depthplug.losses.cell_weights import CellWeights
from depthplug.losses.cross_entropy import CrossEntropy
from depthplug.losses.distillation import deepest_states, distillation_term
from depthplug.losses.draws import draw_for, shuffled
from depthplug.losses.exits import Batch, Targets, exit_cross_entropy, loss_constant
from depthplug.nn.decoder import Decoder
from depthplug.nn.encoder import Encoder
from depthplug.nn.rows import constant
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
        targets, device = Targets.of(decoder, batch), batch.target.device
        teacher = deepest_states(encoder, decoder, batch) if self.distillation else None
        sources = [None] if encoder is None else encoder.encode(batch.src_tokens, list(exits))
        for (n, depths), source in zip(exits.items(), sources, strict=True):
            m = constant(tuple(depths), device)
            own = weights[n - 1].index_select(0, m - 1)[:, None] * targets.real
            states = list(
                map(targets.pick, decoder.decode(batch.prev_output_tokens, source, depths))
            )
            terms = self._classify(decoder, targets, states, (n, m[:, None]), own, teacher)
            loss, nll = loss + terms.total, nll + (terms.nll * own).sum()
            losses[n - 1].index_copy_(0, m - 1, (terms.smoothed * targets.real).sum(dim=1))
            tokens[n - 1].index_copy_(0, m - 1, targets.real.sum().to(tokens).expand(len(depths)))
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
        (sentences, time), device = batch.target.shape, batch.target.device
        draw = draw_for(self.weights, sentences, passes, exits_per_token or len(self.weights[0]))
        # The second shuffle makes a sentence's exits independent of its encoder depths.
        first, second = shuffled(sentences, device), shuffled(sentences, device)
        order = first[second].repeat(len(draw.depths))
        rows = torch.cat([second + number * sentences for number in range(len(draw.depths))])

        teacher = deepest_states(encoder, decoder, batch)[order] if self.distillation else None
        source = None
        if encoder is not None:
            source = encoder.encode_each(batch.src_tokens[first], draw.depths).select(rows)
        batch = Batch(*(tokens[order] for tokens in batch))
        targets = Targets.of(decoder, batch)
        states = targets.pick(decoder.decode_each(batch.prev_output_tokens, source, draw.exits), 1)

        n = targets.pick(constant(draw.depths, device).flatten()[rows, None].expand(-1, time))
        m = targets.pick(constant(draw.exits, device)[:, :, None].expand(-1, -1, time), 1)
        weights = loss_constant(draw.weights, decoder, batch)
        cells = (n - 1) * weights.size(1) + (m - 1)
        own = weights.take(cells) * targets.real
        terms = self._classify(decoder, targets, states.unbind(0), (n, m), own, teacher)

        def by_cell(values: Tensor) -> Tensor:
            counted = (values * targets.real).flatten()
            sums = weights.new_zeros(weights.numel()).index_add_(0, cells.flatten(), counted)
            return sums.view_as(weights)

        ran = max(draw.depths[-1]), max(draw.exits[-1])
        return NxMResult(
            terms.total + _idle_layers(encoder, decoder, *ran),
            (terms.nll * own).sum(),
            by_cell(terms.smoothed),
            by_cell(torch.ones_like(terms.smoothed)),
        )

    def _classify(
        self,
        decoder: Decoder,
        targets: Targets,
        states: Sequence[Tensor],
        cells: tuple[Tensor | int, Tensor],
        weights: Tensor,
        teacher: Tensor | None,
    ) -> CrossEntropy:
        """The loss of the `targets`' (tokens, width) states, which are of `cells` (n, m).

        Distillation changes the total alone, so that the logs compare with those of other runs.
        """
        n, m = cells
        common = decoder, states, m, targets.tokens
        smoothing, rows = self.smoothing, self.chunk_rows
        terms = exit_cross_entropy(*common, weights, smoothing=smoothing, chunk_rows=rows)
        if teacher is None:
            return terms
        students = m.lt(decoder.config.layers) | (n < len(self.weights))
        shares, teacher = weights * students * self.distillation, targets.pick(teacher)
        added = distillation_term(*common, shares, teacher, smoothing=smoothing, chunk_rows=rows)
        return terms._replace(total=terms.total + added)


def _idle_layers(encoder: Encoder | None, decoder: Decoder, n: int, m: int) -> Tensor | float:
    """Zero, as a function of the layers above (n, m)."""
    idle = () if encoder is None else encoder.layers[n:].parameters()
    return zero_of([*idle, *decoder.layers[m:].parameters()])
