"""Our beam search behind the interface of fairseq's `SequenceGenerator`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.search.beam import BeamSearch, Hypothesis, Symbols
from depthplug.search.options import SearchOptions, length_limit
from depthplug.search.scorers import Ensemble, FixedDepth, Scorer


@torch.inference_mode()
def search(
    models: Sequence[DepthTransformerModel],
    src_tokens: Tensor,
    options: SearchOptions,
    limits: Sequence[int],
    prefixes: Sequence[Sequence[int]] | None = None,
    start: int | None = None,
) -> list[list[Hypothesis]]:
    """Translate (batch, time) tokens with the mean of `models`, each at the depth of its view.

    `limits` and `prefixes` are those of `BeamSearch`. `start` replaces the start symbol.
    """
    members = [
        FixedDepth(model.decoder, model.encoder(src_tokens), model.decoder.depth, options.beam)
        for model in models
    ]
    scorer: Scorer = members[0] if len(members) == 1 else Ensemble(members)
    dictionary = models[0].decoder.dictionary
    symbols = Symbols(dictionary.pad(), dictionary.eos(), dictionary.unk())
    first = src_tokens.new_full((len(src_tokens),), symbols.eos if start is None else start)
    return BeamSearch(scorer, symbols, options, limits, prefixes).run(first)


class DepthSequenceGenerator:
    """What `fairseq-generate`, `fairseq-interactive` and --eval-bleu call."""

    def __init__(
        self,
        models: Sequence[DepthTransformerModel],
        options: SearchOptions,
        *,
        max_len_a: float = 0.0,
        max_len_b: int = 200,
    ) -> None:
        self.models = [model.eval() for model in models]
        self.options = options
        self.max_len_a = max_len_a
        self.max_len_b = max_len_b
        self.pad = models[0].decoder.dictionary.pad()
        self.eos = models[0].decoder.dictionary.eos()

    def generate(
        self,
        models: object,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: None = None,
        bos_token: int | None = None,
    ) -> list[list[dict[str, Tensor]]]:
        """Each sentence's hypotheses, best first. As in fairseq, `models` is not used."""
        src_tokens = sample["net_input"]["src_tokens"]
        positions = min(model.max_decoder_positions() for model in self.models)
        # fairseq's limit follows the padded batch, and these commands must give its results.
        limit = length_limit(src_tokens.size(1), self.max_len_a, self.max_len_b, positions)
        prefixes = None
        if prefix_tokens is not None:
            prefixes = [[one for one in row if one != self.pad] for row in prefix_tokens.tolist()]
        limits = [limit] * len(src_tokens)
        found = search(self.models, src_tokens, self.options, limits, prefixes, bos_token)
        return [[_fairseq_hypothesis(one, src_tokens) for one in best] for best in found]


def _fairseq_hypothesis(hypothesis: Hypothesis, like: Tensor) -> dict[str, Tensor]:
    numbers = like.new_tensor([hypothesis.score, 0.0, *hypothesis.totals], dtype=torch.float32)
    return {
        "tokens": like.new_tensor(hypothesis.tokens),
        "score": numbers[0],
        "positional_scores": numbers[1:].diff(),
        "attention": numbers[:0],
        "alignment": numbers[:0],
    }
