"""The flags of our tasks."""

from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.tasks.language_modeling import LanguageModelingConfig
from fairseq.tasks.masked_lm import MaskedLMConfig
from fairseq.tasks.translation import TranslationConfig
from omegaconf import II

from depthplug.models.config import option
from depthplug.search.exit_rules import POLICIES

_AUTOCAST = ChoiceEnum(["off", "auto", "bf16"])
_SAMPLING = ChoiceEnum(["temperature", "uniform", "concat"])


@dataclass
class DepthTaskConfig(FairseqDataclass):
    autocast: _AUTOCAST = option(  # type: ignore[valid-type]
        "multiply in 16 bits; auto does where that is faster than fp32", "off"
    )

    # fairseq gives a task only its own part of the config. These are no new flags.
    seed: int = II("common.seed")
    fp16: bool = II("common.fp16")
    bf16: bool = II("common.bf16")
    amp: bool = II("common.amp")
    cpu: bool = II("common.cpu")
    model_parallel_size: int = II("common.model_parallel_size")
    pipeline_model_parallel: bool = II("distributed_training.pipeline_model_parallel")
    ddp_backend: str = II("distributed_training.ddp_backend")
    continue_once: Optional[str] = II("checkpoint.continue_once")
    save_dir: str = II("checkpoint.save_dir")
    restore_file: str = II("checkpoint.restore_file")
    reset_optimizer: bool = II("checkpoint.reset_optimizer")
    checkpoint_suffix: str = II("checkpoint.checkpoint_suffix")
    finetune_from_model: Optional[str] = II("checkpoint.finetune_from_model")


@dataclass
class DepthTranslationConfig(DepthTaskConfig, TranslationConfig):
    mimetic_init: bool = option("a new model's cross-attention starts as a copy by position", False)
    encoder_depth: Optional[int] = option(
        "decode with N encoder layers; default all, or those selected"
    )
    decoder_depth: Optional[int] = option(
        "decode with M decoder layers; default all, or those selected"
    )
    decode_thoughts: Optional[int] = option("thoughts after each token; default --thought-tokens")
    exit_policy: Optional[str] = option(f"who chooses the depth: {', '.join(POLICIES)}")
    exit_thresholds: Optional[str] = option("one for all layers, or one for each below the top")
    policy_file: Optional[str] = option("from `depthplug tune` or `depthplug selector`")
    shortlist: Optional[str] = option("from `depthplug shortlist`")
    draft_depth: Optional[int] = option("with --beam 1, this exit guesses and full depth checks")
    draft_tokens: Optional[int] = option("guesses for each check")
    precision: Optional[str] = option(
        "decode in fp32, fp16, bf16 or int8; default fp32, or fp16 with --fp16"
    )
    no_split_sentences: bool = option("fairseq-interactive gives the model each line whole", False)
    tokenized: bool = option("the text that is read and written is tokenised", False)
    exit_freeze_model: bool = option("train the halting classifier alone", False)


DECODING_FLAGS = (
    *("encoder_depth", "decoder_depth", "decode_thoughts", "exit_policy", "exit_thresholds"),
    *("policy_file", "shortlist", "draft_depth", "draft_tokens", "tokenized"),
)
"""Those that also serve --eval-bleu."""
ONLY_DECODING_FLAGS = "precision", "no_split_sentences"


@dataclass
class DepthMultilingualConfig(DepthTranslationConfig):
    lang_pairs: Optional[str] = option("such as en-de,en-fr; default those of the data folder")
    sampling_method: _SAMPLING = option(  # type: ignore[valid-type]
        "how often each pair is trained on", "temperature"
    )
    sampling_temperature: float = option("a pair's share is as its size to the power 1 / this", 1.5)


@dataclass
class DepthMaskedLMTaskConfig(DepthTaskConfig, MaskedLMConfig):
    pass


@dataclass
class DepthLMTaskConfig(DepthTaskConfig, LanguageModelingConfig):
    decoder_depth: Optional[int] = option("evaluate with M layers; default all, or those selected")
    decode_thoughts: Optional[int] = option("thoughts after each token; default --thought-tokens")
