"""fairseq-interactive's rows of several sentences, each of which is translated on its own."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from depthplug.search.nbest import best_combinations

Outputs = list[list[dict[str, Any]]]

_BATCH_SIZE = 64


def generate_by_sentence(
    generate: Callable[[dict[str, Any]], Outputs], src_tokens: Tensor, pad: int, eos: int
) -> Outputs:
    """As `generate`, for (batch, time) tokens in which each sentence has its own end."""
    lines = [_sentences(row[row.ne(pad)], eos) for row in src_tokens]
    sentences, size = [one for line in lines for one in line], max(len(lines), _BATCH_SIZE)
    found: Outputs = []
    for start in range(0, len(sentences), size):
        tokens = collate_tokens(sentences[start : start + size], pad, left_pad=True)
        inputs = {"src_tokens": tokens, "src_lengths": tokens.ne(pad).sum(dim=1)}
        found += generate({"net_input": inputs})
    in_order, end = iter(found), src_tokens.new_tensor([eos])
    return [_joined(list(islice(in_order, len(line))), end) for line in lines]


def _sentences(row: Tensor, eos: int) -> list[Tensor]:
    ends = (row.eq(eos).nonzero()[:, 0] + 1).tolist()
    return [one for one in row.tensor_split(ends) if len(one) > 1]


def _joined(sentences: Outputs, end: Tensor) -> list[dict[str, Any]]:
    zero = torch.zeros_like(end, dtype=torch.float32)
    if not sentences:
        return [{"tokens": end, "score": zero[0], "positional_scores": zero, "alignment": None}]
    scores = [[float(one["score"]) for one in each] for each in sentences]
    joined = []
    for ranks in best_combinations(scores, max(map(len, scores))):
        parts = [each[rank] for each, rank in zip(sentences, ranks, strict=True)]
        whole = {key: torch.cat([x[key] for x in parts]) for key in ("tokens", "positional_scores")}
        joined.append({**parts[0], **whole, "score": sum(x["score"] for x in parts) / len(parts)})
    return joined
