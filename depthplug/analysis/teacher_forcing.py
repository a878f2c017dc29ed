"""Raw text as the batches that a model trains on, a few at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from fairseq.data import MaskTokensDataset
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from depthplug.corpus.text import TextProcessor
from depthplug.models.masked_lm import MASK, DepthMaskedLM
from depthplug.translator import Translator, batches
from depthplug.vocabulary import Vocabulary

_WINDOW = 512  # samples that are sorted by length together
_BATCH = 24
_MASKING = (
    *("mask_prob", "leave_unmasked_prob", "random_token_prob", "freq_weighted_replacement"),
    *("mask_multiple_length", "mask_stdev"),
)


class Forced(NamedTuple):
    """fairseq's `net_input`, and the (batch, time) target, which is padding where none is asked."""

    inputs: dict[str, Tensor]
    target: Tensor


def translation_batches(translator: Translator, pairs: Iterable[Sequence[str]]) -> Iterator[Forced]:
    """Without the pairs that are blank or longer than the model's limits."""
    limit, stream = translator.model.max_decoder_positions(), iter(pairs)
    while window := list(islice(stream, _WINDOW)):
        rows = [(translator.source_tokens(a), translator.target_tokens(b)) for a, b in window]
        kept = [(a[0], b) for a, b in rows if len(a) == 1 and 1 < len(b) <= limit]
        for places in batches([max(map(len, one)) for one in kept], _BATCH):
            sources, targets = zip(*(kept[place] for place in places), strict=True)
            previous = translator.pad([[one[-1], *one[:-1]] for one in targets], left=False)
            inputs = {"src_tokens": translator.pad(sources), "prev_output_tokens": previous}
            yield Forced(inputs, translator.pad(targets, left=False))


def masked_batches(
    model: DepthMaskedLM, vocabulary: Vocabulary, task: Mapping[str, Any], lines: Iterable[str]
) -> Iterator[Forced]:
    """Masked by fairseq, with the flags of the training `task` and a fixed seed."""
    dictionary, device = model.encoder.dictionary, model.encoder.embed_tokens.weight.device
    settings = {key: task[key] for key in _MASKING if key in task}
    samples = _samples(model, vocabulary, lines, packed=str(task["sample_break_mode"]) != "eos")
    for seed, window in enumerate(iter(lambda: list(islice(samples, _WINDOW)), [])):
        sides = MaskTokensDataset.apply_mask(
            window, dictionary, dictionary.pad(), dictionary.index(MASK), seed=seed, **settings
        )
        for places in batches(list(map(len, window)), _BATCH):
            tokens, target = (
                collate_tokens([side[place] for place in places], dictionary.pad()).to(device)
                for side in sides
            )
            yield Forced({"src_tokens": tokens}, target)


def _samples(
    model: DepthMaskedLM, vocabulary: Vocabulary, lines: Iterable[str], *, packed: bool
) -> Iterator[Tensor]:
    """One line each, or if `packed` as many of a document as fit. A longer line is cut up."""
    dictionary, room = model.encoder.dictionary, model.max_positions() - 1
    text = TextProcessor(vocabulary, vocabulary.source_lang)
    waiting: list[int] = []

    def emptied() -> Iterator[Tensor]:
        for start in range(0, len(waiting), room):
            yield torch.tensor([dictionary.bos(), *waiting[start : start + room]], device="cpu")
        waiting.clear()

    for line in lines:
        tokens = [
            dictionary.unk() if one == MASK else dictionary.index(one) for one in text.encode(line)
        ]
        if not (packed and tokens) or len(waiting) + len(tokens) >= room:
            yield from emptied()
        if tokens:
            waiting += [*tokens, dictionary.eos()]
    yield from emptied()
