"""The `depth_translation` task."""

import functools
import json
import logging
import weakref
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq.data import data_utils, encoders
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationTask

from depthplug import combinations
from depthplug.base.errors import DepthplugError, check_choice
from depthplug.generators.choice import own_generator
from depthplug.generators.plan import Plan
from depthplug.generators.sequence_generator import DepthSequenceGenerator
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.models.dictionaries import build_dictionaries
from depthplug.models.precision import PRECISIONS
from depthplug.search.flops import Tally
from depthplug.search.options import Draft
from depthplug.search.policy import Policy
from depthplug.search.shortlist import Shortlist
from depthplug.tasks.base import DepthTask, check_number_formats, data_folder
from depthplug.tasks.config import DepthTranslationConfig
from depthplug.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@register_task("depth_translation", dataclass=DepthTranslationConfig)
class DepthTranslationTask(DepthTask, TranslationTask):
    """fairseq's translation task, with a depth to decode at and self-contained checkpoints."""

    cfg: DepthTranslationConfig
    model_class = DepthTransformerModel

    def __init__(self, cfg: DepthTranslationConfig, vocabulary: Vocabulary) -> None:
        super().__init__(cfg, *build_dictionaries(vocabulary))
        self.vocabulary = vocabulary
        self.policy = Policy.from_flags(cfg)
        self._draft = Draft.from_flags(cfg.draft_depth, cfg.draft_tokens)
        self._read_shortlist = functools.cache(Shortlist.read)

    @classmethod
    def setup_task(cls, cfg: DepthTranslationConfig, **kwargs: Any) -> "DepthTranslationTask":
        check_number_formats(cfg)
        if cfg.precision is not None:
            check_choice("precision", cfg.precision, PRECISIONS)
        return cls(cfg, cls._read_vocabulary(cfg, data_folder(cfg)))

    @classmethod
    def _read_vocabulary(cls, cfg: DepthTranslationConfig, folder: Path) -> Vocabulary:
        if cfg.source_lang is None or cfg.target_lang is None:
            cfg.source_lang, cfg.target_lang = data_utils.infer_language_pair(str(folder))
        if cfg.source_lang is None or cfg.target_lang is None:
            raise DepthplugError(f"{folder} does not tell the language pair: pass -s and -t")
        return Vocabulary.read(folder, cfg.source_lang, cfg.target_lang)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> DepthTransformerModel:
        model: DepthTransformerModel = super().build_model(cfg, from_checkpoint)
        if self.cfg.exit_freeze_model and not from_checkpoint:
            if self._start_path()[0] is None:
                raise DepthplugError("--exit-freeze-model needs --finetune-from-model")
            model.freeze_all_but_halting()
        self._plan(self._for_checking(model))  # Refuse a bad depth or policy early.
        if from_checkpoint and self.cfg.precision is not None:
            model.set_precision(self.cfg.precision)
        if self.cfg.eval_bleu:
            detokenizer = json.loads(self.cfg.eval_bleu_detok_args)
            self.tokenizer = encoders.build_tokenizer(
                Namespace(tokenizer=self.cfg.eval_bleu_detok, **detokenizer)
            )
            self.sequence_generator = self._bleu_generator(self._for_checking(model))
        return model

    def _for_checking(self, model: DepthTransformerModel) -> DepthTransformerModel:
        """A view on which the decoding flags can be tried."""
        return model

    def _for_decoding(self, model: DepthTransformerModel) -> DepthTransformerModel:
        return model

    def _plan(self, model: DepthTransformerModel) -> Plan:
        model, shortlist = self._for_decoding(model), None
        if self.cfg.shortlist:
            vocabulary = self.vocabulary.for_pair(model.pair) if model.pair else self.vocabulary
            shortlist = self._read_shortlist(self.cfg.shortlist, vocabulary)
        return Plan(model, self.policy, shortlist=shortlist, draft=self._draft)

    def _bleu_generator(self, model: DepthTransformerModel) -> Any:
        return self.build_generator([model], Namespace(**json.loads(self.cfg.eval_bleu_args)))

    def _inference_with_bleu(self, generator: Any, sample: Any, model: Any) -> Any:
        """With a new generator, as the selected layers change with the pair and in training."""
        return super()._inference_with_bleu(self._bleu_generator(model), sample, model)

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
        combinations.check(
            {
                "exit_policy": self.policy.exit_policy,
                "shortlist": self.cfg.shortlist,
                "draft_depth": self.cfg.draft_depth,
                combinations.ENSEMBLE: len(models) > 1,
                combinations.STOCK_SEARCH: not ours,
            }
        )
        if ours and len(models) == 1 and not self.cfg.eval_bleu:
            # fairseq's commands have no hook at their end, but they let go of the generator.
            weakref.finalize(generator, _log_tally, generator.tally)
        return generator


def _log_tally(tally: Tally) -> None:
    if tally.tokens:
        logger.info("%s", tally)
