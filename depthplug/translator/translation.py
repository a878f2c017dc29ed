"""What a translator gives for a line."""

from dataclasses import dataclass
from typing import NamedTuple


class Scored(NamedTuple):
    """An entry of an n-best list."""

    text: str
    score: float


class Repair(NamedTuple):
    """What was done about a part of the source. The manual lists the kinds."""

    kind: str
    source: str


@dataclass(frozen=True)
class Translation:
    """One line's translation.

    Attributes:
        tokens: how many were generated, end-of-sentence tokens included.
        pieces: in how many parts the line was translated. A blank line has none.
        reached_limit: whether an output was stopped by the length limit.
        symbols: the generated tokens, as the dictionary spells them.
        exits: for each, the decoder depth that predicted it.
        log_probs: for each, its log-probability in nats.
        encoder_depths: for each piece.
        flops: of the decoder, by the count of `DecoderCost`.
        drafts: how many drafted tokens were accepted, and how many were checked.
        score: the search's, in nats after the length penalty. Several pieces give their mean.
        nbest: with that option, the best translations, beginning with this one.
        repairs: each cut of a sentence, and each thing that the model had lost.
    """

    text: str
    tokens: int
    pieces: int
    reached_limit: bool
    symbols: tuple[str, ...] = ()
    exits: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    encoder_depths: tuple[int | None, ...] = ()
    flops: int = 0
    drafts: tuple[int, int] = (0, 0)
    score: float = 0.0
    nbest: tuple[Scored, ...] = ()
    repairs: tuple[Repair, ...] = ()

    @property
    def was_cut(self) -> bool:
        """Whether a sentence was longer than the model's limit."""
        return any(one.kind == "too long" for one in self.repairs)
