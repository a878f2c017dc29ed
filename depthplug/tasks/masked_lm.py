"""The `depth_masked_language_modeling` task."""

from collections.abc import Mapping
from typing import Any

from fairseq.data import MaskTokensDataset
from fairseq.tasks import register_task
from fairseq.tasks.masked_lm import MaskedLMTask
from torch import Tensor

from depthplug.models.dictionaries import build_dictionaries
from depthplug.models.masked_lm import DepthMaskedLM
from depthplug.nn.model import MASK
from depthplug.tasks.base import DepthTask, check_task_flags, data_folder
from depthplug.tasks.config import DepthMaskedLMTaskConfig
from depthplug.text.vocabulary import Vocabulary

_MASKING = (
    *("mask_prob", "leave_unmasked_prob", "random_token_prob", "freq_weighted_replacement"),
    *("mask_multiple_length", "mask_stdev"),
)


@register_task("depth_masked_language_modeling", dataclass=DepthMaskedLMTaskConfig)
class DepthMaskedLMTask(DepthTask, MaskedLMTask):
    """fairseq's `masked_lm`, with --autocast and self-contained checkpoints."""

    model_class = DepthMaskedLM

    def __init__(self, cfg: DepthMaskedLMTaskConfig, vocabulary: Vocabulary) -> None:
        super().__init__(cfg, build_dictionaries(vocabulary)[0])
        self.vocabulary = vocabulary

    @classmethod
    def setup_task(cls, cfg: DepthMaskedLMTaskConfig, **kwargs: Any) -> "DepthMaskedLMTask":
        check_task_flags(cfg)
        return cls(cfg, Vocabulary.read_monolingual(data_folder(cfg)))

    def max_positions(self) -> int:
        return int(self.cfg.tokens_per_sample)


def masked_samples(
    samples: list[Tensor], vocabulary: Vocabulary, flags: Mapping[str, Any], seed: int
) -> Any:
    """Their inputs and their targets, as a task with these `flags` makes them."""
    words, _ = build_dictionaries(vocabulary)
    settings = {key: flags[key] for key in _MASKING if key in flags}
    mask = words.add_symbol(MASK)
    return MaskTokensDataset.apply_mask(samples, words, words.pad(), mask, seed=seed, **settings)
