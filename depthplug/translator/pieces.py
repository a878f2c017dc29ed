"""The translated pieces of a line, and the one `Translation` that they make."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from depthplug.search.flops import DecoderCost
from depthplug.search.hypotheses import Hypothesis
from depthplug.search.nbest import best_combinations
from depthplug.text.codec import Codec
from depthplug.translator.translation import Repair, Scored, Translation


class Piece(NamedTuple):
    """A source's indices, and its outputs with the best first."""

    source: list[int]
    outputs: list[Hypothesis]
    reached_limit: bool


class Line(NamedTuple):
    """`text` gives the line's translation from the rank of an output for each piece."""

    pieces: list[Piece]
    text: Callable[[Sequence[int]], str]
    repairs: list[Repair]

    def translation(self, codec: Codec, cost: DecoderCost, nbest: int | None) -> Translation:
        scores, ranked = [[x.score for x in one.outputs] for one in self.pieces], []
        for ranks in best_combinations(scores, nbest or 1):
            total = sum(own[rank] for own, rank in zip(scores, ranks, strict=True))
            ranked.append(Scored(self.text(ranks), total / max(len(ranks), 1)))
        best = [one.outputs[0] for one in self.pieces]
        return Translation(
            text=ranked[0].text,
            tokens=sum(len(one.tokens) for one in best),
            pieces=len(best),
            reached_limit=any(one.reached_limit for one in self.pieces),
            symbols=tuple(codec.spell(token for one in best for token in one.tokens)),
            exits=tuple(depth for one in best for depth in one.exits),
            log_probs=tuple(b - a for one in best for a, b in pairwise([0.0, *one.totals])),
            encoder_depths=tuple(one.encoder_depth for one in best),
            flops=sum(cost.flops(one.outputs[0].exits, len(one.source)) for one in self.pieces),
            drafts=(sum(one.drafts[0] for one in best), sum(one.drafts[1] for one in best)),
            score=ranked[0].score,
            nbest=tuple(ranked) if nbest else (),
            repairs=tuple(self.repairs),
        )
