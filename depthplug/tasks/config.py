"""The flags of our tasks."""

from dataclasses import dataclass, field
from typing import Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.tasks.language_modeling import LanguageModelingConfig
from fairseq.tasks.masked_lm import MaskedLMConfig
from fairseq.tasks.translation import TranslationConfig
from omegaconf import II

from depthplug.search.policy import POLICIES

_AUTOCAST = ChoiceEnum(["off", "auto", "bf16"])
_SAMPLING = ChoiceEnum(["temperature", "uniform", "concat"])


@dataclass
class DepthTaskConfig(FairseqDataclass):
    autocast: _AUTOCAST = field(  # type: ignore[valid-type]
        default="off",
        metadata={"help": "train under bf16 autocast; auto does where the hardware has bf16"},
    )

    # fairseq gives a task only its own part of the config. These are no new flags.
    seed: int = II("common.seed")
    fp16: bool = II("common.fp16")
    bf16: bool = II("common.bf16")
    amp: bool = II("common.amp")
    save_dir: str = II("checkpoint.save_dir")
    restore_file: str = II("checkpoint.restore_file")
    reset_optimizer: bool = II("checkpoint.reset_optimizer")
    checkpoint_suffix: str = II("checkpoint.checkpoint_suffix")
    finetune_from_model: Optional[str] = II("checkpoint.finetune_from_model")


@dataclass
class DepthTranslationConfig(DepthTaskConfig, TranslationConfig):
    encoder_depth: Optional[int] = field(
        default=None,
        metadata={"help": "decode with N encoder layers; default all, or those selected"},
    )
    decoder_depth: Optional[int] = field(
        default=None,
        metadata={"help": "decode with M decoder layers; default all, or those selected"},
    )
    decode_thoughts: Optional[int] = field(
        default=None, metadata={"help": "thoughts after each token; default --thought-tokens"}
    )
    exit_policy: Optional[str] = field(
        default=None, metadata={"help": f"who chooses the depth: {', '.join(POLICIES)}"}
    )
    exit_thresholds: Optional[str] = field(
        default=None, metadata={"help": "one for all layers, or one for each below the top"}
    )
    policy_file: Optional[str] = field(
        default=None, metadata={"help": "from `depthplug tune` or `depthplug selector`"}
    )
    shortlist: Optional[str] = field(default=None, metadata={"help": "from `depthplug shortlist`"})
    draft_depth: Optional[int] = field(
        default=None, metadata={"help": "with --beam 1, this exit guesses and full depth checks"}
    )
    draft_tokens: Optional[int] = field(default=None, metadata={"help": "guesses for each check"})
    precision: Optional[str] = field(
        default=None,
        metadata={"help": "decode in fp32, fp16, bf16 or int8; default fp32, or fp16 with --fp16"},
    )
    exit_freeze_model: bool = field(
        default=False, metadata={"help": "train the halting classifier alone"}
    )


@dataclass
class DepthMultilingualConfig(DepthTranslationConfig):
    lang_pairs: Optional[str] = field(
        default=None, metadata={"help": "such as en-de,en-fr; default those of the data folder"}
    )
    sampling_method: _SAMPLING = field(  # type: ignore[valid-type]
        default="temperature", metadata={"help": "how often each pair is trained on"}
    )
    sampling_temperature: float = field(
        default=1.5, metadata={"help": "a pair's share is as its size to the power 1 / this"}
    )


@dataclass
class DepthMaskedLMTaskConfig(DepthTaskConfig, MaskedLMConfig):
    pass


@dataclass
class DepthLMTaskConfig(DepthTaskConfig, LanguageModelingConfig):
    decoder_depth: Optional[int] = field(
        default=None, metadata={"help": "evaluate with M layers; default all, or those selected"}
    )
    decode_thoughts: Optional[int] = field(
        default=None, metadata={"help": "thoughts after each token; default --thought-tokens"}
    )
