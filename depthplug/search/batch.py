"""One batch, from its source tokens to its outputs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from depthplug.search.beam import BeamSearch
from depthplug.search.beams import Symbols
from depthplug.search.drafting import Drafting
from depthplug.search.hypotheses import Hypothesis
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.scorers import Ensemble


def _fused_attention() -> AbstractContextManager[object]:
    """Without cuDNN's, which PyTorch prefers on recent GPUs. That builds a plan for each shape."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


@torch.inference_mode()
def search(
    plans: Sequence[Plan],
    src_tokens: Tensor,
    options: SearchOptions,
    limits: Sequence[int],
    prefixes: Sequence[Sequence[int]] | None = None,
    start: int | None = None,
) -> list[list[Hypothesis]]:
    """Translate (batch, time) tokens with the mean of `plans`.

    `limits` and `prefixes` are those of `BeamSearch`. `start` replaces the start symbol.
    """
    dictionary, shortlist = plans[0].model.decoder.dictionary, plans[0].shortlist
    symbols = Symbols(dictionary.pad(), dictionary.eos(), dictionary.unk())
    start, columns = symbols.eos if start is None else start, None
    if shortlist is not None:
        forced = [[start, *one] for one in prefixes or [()] * len(src_tokens)]
        columns = shortlist.columns(src_tokens, forced)
        forced = [columns.of_types(one) for one in forced]
        start, prefixes = forced[0][0], [one[1:] for one in forced]

    with _fused_attention() if src_tokens.is_cuda else nullcontext():
        alone, limit = len(plans) == 1, max(limits)
        scorers = (
            plan.scorer(src_tokens, options.beam, columns, limit=limit, alone=alone)
            for plan in plans
        )
        members, depths = zip(*scorers, strict=True)
        scorer = members[0] if alone else Ensemble(members)
        first = src_tokens.new_full((len(src_tokens),), start)
        found = BeamSearch(scorer, first, symbols, options, limits, prefixes).run()

    def completed(one: Hypothesis, sentence: int) -> Hypothesis:
        return replace(
            one,
            tokens=one.tokens if columns is None else columns.as_types(one.tokens),
            encoder_depth=depths[0][sentence],
            drafts=scorer.counts[sentence] if isinstance(scorer, Drafting) else one.drafts,
        )

    return [[completed(one, sentence) for one in best] for sentence, best in enumerate(found)]
