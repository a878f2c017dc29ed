"""The cost of an output by the count of Elbayad et al. 2020 (arXiv 1910.10073), appendix B."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class DecoderCost:
    """The decoder's matrix products at batch size 1.

    Attributes:
        layers: how many a token may use.
        method: how exits are chosen: a halting classifier's name, "confidence" or "random".
            With "fixed" the decoder ends at the exit, and no layer counts as skipped.
        slots: of each token, with its thoughts.
        feedback: whether each layer also makes keys and values of an LRT's memory.
        attention_width: that of all heads together, if it is not `width`.
        key_width: that of their keys, if groups of heads share those.
    """

    width: int
    source_width: int
    ffn_width: int
    types: int
    layers: int
    method: str = "fixed"
    slots: int = 1
    loops: int = 1
    feedback: bool = False
    attention_width: int | None = None
    key_width: int | None = None
    gated_ffn: bool = False

    def flops(self, exits: Sequence[int], source_length: int) -> int:
        """Of all the tokens of one output."""
        d, layers_run, tokens = self.width, sum(exits), len(exits)
        a, ffn = self.attention_width or d, (4 + 2 * self.gated_ffn) * self.ffn_width * d
        k = self.key_width or a
        per_layer = 8 * d * a + (4 + 4 * self.feedback) * d * k + ffn + 4 * source_length * a
        slots = [depth for depth in exits for _ in range(self.slots)]
        self_attention = 4 * a * sum(step * depth for step, depth in enumerate(slots, 1))
        walks = self.loops * (per_layer * sum(slots) + self_attention)
        source_keys = 4 * source_length * k * self.source_width * max(exits, default=0)
        skipped = 0 if self.method == "fixed" else 4 * d * k * (self.layers * tokens - layers_run)
        halting = {
            "sequence": 2 * self.layers * d * min(tokens, 1),
            "multinomial": 2 * self.layers * d * tokens,
            "geometric": 2 * d * layers_run,
        }.get(self.method, 0)
        output = 2 * self.types * d * (layers_run if self.method == "confidence" else tokens)
        return walks + source_keys + skipped + halting + output


@dataclass
class Tally:
    """Running totals over outputs. End-of-sentence tokens count."""

    tokens: int = 0
    exits: int = 0
    flops: int = 0
    drafts_accepted: int = 0
    drafts_checked: int = 0

    def add(self, exits: Sequence[int], flops: int, drafts: tuple[int, int] = (0, 0)) -> None:
        self.drafts_accepted += drafts[0]
        self.drafts_checked += drafts[1]
        self.tokens += len(exits)
        self.exits += sum(exits)
        self.flops += flops

    @property
    def average_exit(self) -> float:
        return self.exits / max(self.tokens, 1)

    @property
    def flops_per_token(self) -> float:
        return self.flops / max(self.tokens, 1)

    @property
    def acceptance(self) -> float:
        return self.drafts_accepted / max(self.drafts_checked, 1)

    def __str__(self) -> str:
        if self.drafts_checked:
            return f"{self.acceptance:.1%} of {self.drafts_checked} drafted tokens were accepted"
        return (
            f"average exit {self.average_exit:.2f}, {self.flops_per_token / 1e6:.3g} "
            f"decoder MFLOPs a token, over {self.tokens} tokens"
        )
