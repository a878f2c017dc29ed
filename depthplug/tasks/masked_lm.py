"""The `depth_masked_language_modeling` task."""

from typing import Any

from fairseq.tasks import register_task
from fairseq.tasks.masked_lm import MaskedLMTask

from depthplug.models.dictionaries import build_dictionaries
from depthplug.models.masked_lm import DepthMaskedLM
from depthplug.tasks.base import DepthTask, check_task_flags, data_folder
from depthplug.tasks.config import DepthMaskedLMTaskConfig
from depthplug.text.vocabulary import Vocabulary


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
