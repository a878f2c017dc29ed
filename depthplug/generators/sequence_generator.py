"""Our beam search behind the interface of fairseq's `SequenceGenerator`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from depthplug.base.errors import check_between
from depthplug.search.batch import search
from depthplug.search.flops import Tally
from depthplug.search.hypotheses import Hypothesis
from depthplug.search.options import SearchOptions, length_limit
from depthplug.search.plan import Plan


class DepthSequenceGenerator:
    """What `fairseq-generate`, `fairseq-interactive` and --eval-bleu call.

    Attributes:
        tally: of the first model's work on each sentence's best output.
    """

    def __init__(
        self,
        plans: Sequence[Plan],
        options: SearchOptions,
        *,
        max_len_a: float = 0.0,
        max_len_b: int = 200,
    ) -> None:
        self.plans = plans
        self.models = [plan.model.eval() for plan in self.plans]
        self.tally = Tally()
        self.options = options
        check_between("max_len_a", max_len_a, 0, 1e6)
        self.max_len_a = max_len_a
        self.max_len_b = max_len_b
        self.pad = self.models[0].decoder.dictionary.pad()
        self.eos = self.models[0].decoder.dictionary.eos()

    def generate(
        self,
        models: object,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: None = None,
        bos_token: int | None = None,
    ) -> list[list[dict[str, Any]]]:
        """Each sentence's hypotheses, best first. As in fairseq, `models` is not used."""
        src_tokens = sample["net_input"]["src_tokens"]
        positions = min(model.decoder.config.max_positions for model in self.models)
        # fairseq's limit follows the padded batch, and these commands must give its results.
        limit = length_limit(src_tokens.size(1), self.max_len_a, self.max_len_b, positions)
        prefixes = None
        if prefix_tokens is not None:
            prefixes = [[one for one in row if one != self.pad] for row in prefix_tokens.tolist()]
        limits = [limit] * len(src_tokens)
        found = search(self.plans, src_tokens, self.options, limits, prefixes, bos_token)
        for best, length in zip(found, src_tokens.ne(self.pad).sum(dim=1).tolist(), strict=True):
            exits, drafts = best[0].exits, best[0].drafts
            self.tally.add(exits, self.plans[0].cost.flops(exits, length), drafts)
        return [[_fairseq_hypothesis(one, src_tokens) for one in best] for best in found]


def _fairseq_hypothesis(hypothesis: Hypothesis, like: Tensor) -> dict[str, Any]:
    numbers = like.new_tensor([hypothesis.score, 0.0, *hypothesis.totals], dtype=torch.float32)
    return {
        "tokens": like.new_tensor(hypothesis.tokens),
        "score": numbers[0],
        "positional_scores": numbers[1:].diff(),
        "exits": like.new_tensor(hypothesis.exits),
        "steps": " ".join(map(str, hypothesis.exits)),  # for --print-step
        "attention": numbers[:0],
        "alignment": numbers[:0],
    }
