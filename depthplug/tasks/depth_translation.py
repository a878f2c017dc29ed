"""The `depth_translation` task."""

import importlib.util
import json
import logging
import weakref
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.data import data_utils, encoders
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationTask

from depthplug.criterions.exit_oracle import ExitOracleCriterion
from depthplug.criterions.shared import DepthCriterion
from depthplug.errors import DepthplugError
from depthplug.generators.choice import own_generator
from depthplug.generators.plan import Plan
from depthplug.generators.sequence_generator import DepthSequenceGenerator
from depthplug.models.checkpoint import TASK_STATE_KEY, Checkpoint, stored_vocabulary
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.models.dictionaries import build_dictionaries
from depthplug.models.precision import has_fast_bf16, precision_dtype
from depthplug.nn.config import StackConfig
from depthplug.search.flops import Tally
from depthplug.search.options import Draft
from depthplug.search.policy import Policy
from depthplug.search.shortlist import Shortlist
from depthplug.tasks.config import DepthTranslationConfig
from depthplug.vocabulary import Pipeline, Vocabulary

logger = logging.getLogger(__name__)


@register_task("depth_translation", dataclass=DepthTranslationConfig)
class DepthTranslationTask(TranslationTask):
    """fairseq's translation task, with a depth to decode at and self-contained checkpoints."""

    cfg: DepthTranslationConfig

    def __init__(self, cfg: DepthTranslationConfig, vocabulary: Vocabulary) -> None:
        super().__init__(cfg, *build_dictionaries(vocabulary))
        self.vocabulary = vocabulary
        self.policy = Policy.from_flags(cfg)
        self._draft = Draft.from_flags(cfg.draft_depth, cfg.draft_tokens)
        self._shortlist = Shortlist.read(cfg.shortlist, vocabulary) if cfg.shortlist else None
        self._decoder_to_train: StackConfig | None = None

    @classmethod
    def setup_task(cls, cfg: DepthTranslationConfig, **kwargs: Any) -> "DepthTranslationTask":
        _check_number_formats(cfg)
        if not cfg.data:
            raise DepthplugError("depth_translation needs a data folder")
        folder = Path(utils.split_paths(cfg.data)[0])
        if not folder.is_dir():
            raise DepthplugError(f"{folder}: no such data folder")
        if cfg.source_lang is None or cfg.target_lang is None:
            cfg.source_lang, cfg.target_lang = data_utils.infer_language_pair(str(folder))
        if cfg.source_lang is None or cfg.target_lang is None:
            raise DepthplugError(f"{folder} does not tell the language pair: pass -s and -t")
        return cls(cfg, Vocabulary.read(folder, cfg.source_lang, cfg.target_lang))

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> DepthTransformerModel:
        """Build our model, from a stock `transformer` config too."""
        if from_checkpoint:
            model = DepthTransformerModel.build_model(cfg, self, trained=True)
        else:
            model = self._model_to_train(cfg)
        self._plan(model)  # Refuse a bad depth or policy early.
        if from_checkpoint and self.cfg.precision is not None:
            model.set_precision(self.cfg.precision)
        if self.cfg.eval_bleu:
            detokenizer = json.loads(self.cfg.eval_bleu_detok_args)
            self.tokenizer = encoders.build_tokenizer(
                Namespace(tokenizer=self.cfg.eval_bleu_detok, **detokenizer)
            )
            flags = Namespace(**json.loads(self.cfg.eval_bleu_args))
            self.sequence_generator = self.build_generator([model], flags)
        return model

    def _plan(self, model: DepthTransformerModel) -> Plan:
        return Plan(model, self.policy, shortlist=self._shortlist, draft=self._draft)

    def _model_to_train(self, model_cfg: Any) -> DepthTransformerModel:
        cfg = self.cfg
        last = Path(cfg.restore_file.replace(".pt", f"{cfg.checkpoint_suffix}.pt"))
        if cfg.restore_file == "checkpoint_last.pt":
            last = cfg.save_dir / last
        path = last if last.is_file() else cfg.finetune_from_model
        start = None if path is None else self._starting_checkpoint(Path(path))
        resumed = last.is_file() and not cfg.reset_optimizer
        model = DepthTransformerModel.build_model(model_cfg, self, start=start, resumed=resumed)
        if cfg.exit_freeze_model:
            if start is None:
                raise DepthplugError("--exit-freeze-model needs --finetune-from-model")
            model.freeze_all_but_halting()
        self._decoder_to_train = model.decoder.config
        return model

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        """Refuse a criterion that would leave a part of the model untrained."""
        criterion = super().build_criterion(cfg, *args, **kwargs)
        if (decoder := self._decoder_to_train) is not None:
            if decoder.halting and not isinstance(criterion, ExitOracleCriterion):
                raise DepthplugError(
                    f"--halting {decoder.halting} needs --criterion exit_oracle_loss "
                    "(--halting none drops a checkpoint's halting classifier)"
                )
            if decoder.untied_exits and not isinstance(criterion, DepthCriterion):
                raise DepthplugError("--exit-untied needs --criterion nxm_loss or exit_oracle_loss")
        return criterion

    def _starting_checkpoint(self, path: Path) -> Checkpoint:
        """The checkpoint that fairseq will resume or fine-tune, checked against the data."""
        checkpoint = Checkpoint.read(path)
        if (known := checkpoint.vocabulary) is not None:
            self.vocabulary.check_same_symbols(known, self.cfg.data, path)
            if self.vocabulary.pipeline == Pipeline():
                self.vocabulary = replace(self.vocabulary, pipeline=known.pipeline)
        logger.info("the model's sizes are those of %s", path)
        return checkpoint

    def build_generator(
        self, models: Sequence[DepthTransformerModel], args: Any, **kwargs: Any
    ) -> Any:
        """Our search, or fairseq's for the flags that need it. Both run at the task's depth."""
        plans = [self._plan(model) for model in models]
        generator = own_generator(plans, args)
        extras = {**kwargs, **(kwargs.get("extra_gen_cls_kwargs") or {})}
        for harmless in "extra_gen_cls_kwargs", "lm_weight":  # fairseq-generate always passes them
            extras.pop(harmless, None)
        customised = any(value is not None for value in extras.values())
        if generator is None or (customised and not getattr(args, "score_reference", False)):
            views = [plan.model for plan in plans]
            generator = super().build_generator(views, args, **kwargs)
        ours = isinstance(generator, DepthSequenceGenerator)
        if self.policy.exit_policy != "fixed" and not (ours and len(models) == 1):
            raise DepthplugError(
                f"--exit-policy {self.policy.exit_policy} needs one model and plain beam search: "
                "no ensemble, sampling, diverse beams, constraints or --score-reference"
            )
        if not ours and (self._shortlist or self._draft):
            raise DepthplugError(
                f"{'--shortlist' if self._shortlist else '--draft-depth'} needs plain beam search: "
                "no sampling, diverse beams, constraints or --score-reference"
            )
        if ours and len(models) == 1 and not self.cfg.eval_bleu:
            # fairseq's commands have no hook at their end, but they let go of the generator.
            weakref.finalize(generator, _log_tally, generator.tally)
        return generator

    def train_step(self, sample: Any, model: Any, criterion: Any, *args: Any, **kwargs: Any) -> Any:
        return super().train_step(sample, model, self._autocast(criterion, sample), *args, **kwargs)

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> Any:
        return super().valid_step(sample, model, self._autocast(criterion, sample))

    def _autocast(self, criterion: Callable[..., Any], sample: Any) -> Callable[..., Any]:
        """The criterion under --autocast. The backward pass and --eval-bleu stay outside."""
        device, mode = sample["target"].device, str(self.cfg.autocast)
        automatic = mode == "auto" and not (self.cfg.fp16 or self.cfg.amp)
        if mode == "bf16" or (automatic and has_fast_bf16(device)):
            return torch.autocast(device.type, torch.bfloat16)(criterion)
        return criterion

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), TASK_STATE_KEY: self.vocabulary.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (known := stored_vocabulary(state_dict, "the checkpoint")) is not None:
            self.vocabulary.check_same_symbols(known, self.cfg.data, "the checkpoint")


def _log_tally(tally: Tally) -> None:
    if tally.tokens:
        logger.info("%s", tally)


def _check_number_formats(cfg: DepthTranslationConfig) -> None:
    if cfg.bf16 and importlib.util.find_spec("torch_xla") is None:
        raise DepthplugError(
            "--bf16 switches fairseq to TPU mode: "
            "train with --autocast bf16, or decode with --precision bf16"
        )
    if str(cfg.autocast) == "bf16" and (cfg.fp16 or cfg.amp):
        other = "--fp16" if cfg.fp16 else "--amp"
        raise DepthplugError(f"--autocast bf16 cannot be combined with {other}")
    if cfg.precision is not None and precision_dtype(cfg.precision) != torch.float16 and cfg.fp16:
        raise DepthplugError(f"--precision {cfg.precision} cannot be combined with --fp16")
