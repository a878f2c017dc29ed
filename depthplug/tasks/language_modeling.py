"""The `depth_language_modeling` task."""

from typing import Any

from fairseq.tasks import register_task
from fairseq.tasks.language_modeling import LanguageModelingTask

from depthplug.base.errors import DepthplugError, flag
from depthplug.models.dictionaries import build_dictionaries
from depthplug.models.language_model import DepthLM
from depthplug.tasks.base import DepthTask, check_task_flags, data_folder
from depthplug.tasks.config import DepthLMTaskConfig
from depthplug.text.vocabulary import Vocabulary

_REFUSED = "self_target", "past_target", "add_bos_token", "output_dictionary_size"


@register_task("depth_language_modeling", dataclass=DepthLMTaskConfig)
class DepthLMTask(DepthTask, LanguageModelingTask):
    """fairseq's `language_modeling`, with a depth, --autocast and self-contained checkpoints."""

    model_class = DepthLM

    def __init__(self, cfg: DepthLMTaskConfig, vocabulary: Vocabulary) -> None:
        super().__init__(cfg, build_dictionaries(vocabulary)[0])
        self.cfg, self.vocabulary = cfg, vocabulary

    @classmethod
    def setup_task(cls, cfg: DepthLMTaskConfig, **kwargs: Any) -> "DepthLMTask":
        check_task_flags(cfg)
        for name in _REFUSED:
            if getattr(cfg, name) != getattr(DepthLMTaskConfig, name):
                raise DepthplugError(f"{flag(name)} is not supported by {cfg._name}")
        return cls(cfg, Vocabulary.read_monolingual(data_folder(cfg)))

    def max_positions(self) -> int:
        return int(self.cfg.max_target_positions or self.cfg.tokens_per_sample)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> DepthLM:
        model: DepthLM = super().build_model(cfg, from_checkpoint)
        if self.cfg.decoder_depth is not None and not from_checkpoint:
            raise DepthplugError("--decoder-depth is for evaluation: train with --decoder-layers")
        if self.cfg.decode_thoughts is not None and not from_checkpoint:
            raise DepthplugError("--decode-thoughts is for evaluation: train with --thought-tokens")
        model.inference_depth = self.cfg.decoder_depth
        model.inference_thoughts = self.cfg.decode_thoughts
        return model

    def eval_lm_dataloader(self, dataset: Any, max_positions: int, **rest: Any) -> Any:
        """fairseq would leave out the samples that are too long, and score the rest."""
        if (longest := dataset.sizes.max(initial=0) + rest["context_window"]) > max_positions:
            raise DepthplugError(
                f"a sample has {longest} tokens, but the model takes {max_positions}: "
                f"pass --tokens-per-sample {max_positions} with --sample-break-mode none"
            )
        return super().eval_lm_dataloader(dataset, max_positions=max_positions, **rest)
