"""A published model's language tokens and prompts around binarised sentences, which have none."""

from typing import Any

import torch
from fairseq.data import BaseWrapperDataset, LanguagePairDataset
from torch import Tensor

from depthplug.text.codec import Codec


class _Framed(BaseWrapperDataset):
    """Each sentence gets something `before` it, and something else in place of its end."""

    def __init__(self, dataset: Any, before: list[int], end: list[int]) -> None:
        super().__init__(dataset)
        self._before, self._end = before, end

    def __getitem__(self, index: int) -> Tensor:
        tokens = self.dataset[index]
        return torch.cat(
            [tokens.new_tensor(self._before), tokens[:-1], tokens.new_tensor(self._end)]
        )

    @property
    def sizes(self) -> Any:
        return self.dataset.sizes + (len(self._before) + len(self._end) - 1)


class FramedPairs(LanguagePairDataset):
    """The pairs as the `codec` gives them to the model in decoding."""

    def __init__(self, plain: LanguagePairDataset, codec: Codec) -> None:
        source, target = _Framed(plain.src, codec.before, codec.after), None
        if plain.tgt is not None:
            target = _Framed(plain.tgt, codec.prefix, [plain.eos])
        kept = "left_pad_source", "left_pad_target", "shuffle", "pad_to_multiple"
        super().__init__(
            *(source, source.sizes, plain.src_dict),
            *(target, None if target is None else target.sizes, plain.tgt_dict),
            num_buckets=0 if plain.buckets is None else len(plain.buckets),
            **{name: getattr(plain, name) for name in kept},
        )
        self._start = codec.start

    def collater(self, samples: list[Any], *args: Any, **kwargs: Any) -> Any:
        batch = super().collater(samples, *args, **kwargs)
        if (previous := batch.get("net_input", {}).get("prev_output_tokens")) is not None:
            previous.masked_fill_(previous.eq(self.eos), self._start)
        return batch
