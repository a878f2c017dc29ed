"""Batches that mix language pairs, and logs for each pair."""

from collections import OrderedDict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from fairseq.data import LanguagePairDataset, SampledMultiDataset
from fairseq.logging import metrics
from sacrebleu.metrics.bleu import BLEU

from depthplug.criterions.base import Logs, log_mean
from depthplug.text.vocabulary import language_token, split_pair

Sample = dict[str, Any]

_BLEU_KEYS = (
    *("_bleu_sys_len", "_bleu_ref_len"),
    *(f"_bleu_{kind}_{order}" for kind in ("counts", "totals") for order in range(4)),
)
_PAIR_KEYS = "loss", "sample_size", "nll_loss", "ntokens", *_BLEU_KEYS


class PairsDataset(SampledMultiDataset):
    """fairseq's mixture. A batch has each row's "pairs", and targets start with their language."""

    def __init__(
        self, datasets: dict[str, LanguagePairDataset], pairs: tuple[str, ...], **options: Any
    ) -> None:
        """`datasets` are for some of the model's `pairs`."""
        super().__init__(OrderedDict(datasets), shared_collater=True, **options)
        dictionary = self.datasets[0].tgt_dict
        self._eos = dictionary.eos()
        self._pairs = [pairs.index(one) for one in datasets]
        self._starts = [dictionary.index(language_token(split_pair(one)[1])) for one in datasets]

    def collater(self, samples: list[tuple[int, Sample]], **_: Any) -> Sample:
        if not samples:
            return {}
        # fairseq sorts the rows, and only their ids follow.
        batch: Sample = super().collater(
            [(part, {**one, "id": row}) for row, (part, one) in enumerate(samples)]
        )
        rows = [(one["id"], self._pairs[part], self._starts[part]) for part, one in samples]
        table = torch.tensor(rows, device="cpu")[batch["id"]]
        batch["id"], batch["pairs"], starts = table.unbind(dim=1)
        inputs = batch["net_input"]
        if (previous := inputs.get("prev_output_tokens")) is not None:
            inputs["prev_output_tokens"] = previous.where(previous.ne(self._eos), starts[:, None])
        return batch


def split_by_pair(sample: Sample, pad: int) -> Iterator[tuple[int, Sample]]:
    """Each pair that has rows in a batch, with those rows."""
    for pair in sample["pairs"].unique().tolist():
        rows = sample["pairs"].eq(pair)
        part = {key: sample[key][rows] for key in ("id", "pairs", "target")}
        part["net_input"] = {key: value[rows] for key, value in sample["net_input"].items()}
        sizes = {"ntokens": int(part["target"].ne(pad).sum()), "nsentences": len(part["id"])}
        yield pair, {**part, **sizes}


def merge_logs(logs: dict[str, dict[str, Any]], pairs: tuple[str, ...]) -> dict[str, Any]:
    """The sum of some pairs' logs, and each pair's own figures.

    All `pairs` get keys, as ranks add up their logs by the order of the keys.
    """
    some = next(iter(logs.values()))
    merged = {key: sum(log[key] for log in logs.values()) for key in some}
    for key in filter(some.__contains__, _PAIR_KEYS):
        merged.update(
            {f"{one}:{key}": logs[one][key] if one in logs else 0 * some[key] for one in pairs}
        )
    return merged


def log_pairs(logs: Logs, pairs: tuple[str, ...]) -> None:
    """Show what `merge_logs` kept."""
    for pair in pairs:
        log_mean(logs, f"{pair}:loss", f"{pair}:sample_size", priority=300)
        if any(f"{pair}:nll_loss" in log for log in logs):
            log_mean(logs, f"{pair}:nll_loss", f"{pair}:ntokens", priority=300)
        counts = [int(sum(log.get(f"{pair}:{key}", 0) for log in logs)) for key in _BLEU_KEYS]
        if any(counts):
            for key, count in zip(_BLEU_KEYS, counts, strict=True):
                metrics.log_scalar(f"_{pair}:{key}", count)
            metrics.log_derived(f"{pair}:bleu", partial(_bleu, pair), priority=300)


def _bleu(pair: str, meters: Any) -> float:
    length, reference, *ngrams = (int(meters[f"_{pair}:{key}"].sum) for key in _BLEU_KEYS)
    return round(BLEU.compute_bleu(ngrams[:4], ngrams[4:], length, reference, "exp").score, 2)
