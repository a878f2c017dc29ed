"""The `depth_translation` task."""

import ast
import functools
import logging
import math
import weakref
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fairseq.data import data_utils
from fairseq.tasks import register_task

from depthplug.base.errors import DepthplugError, check_choice, flag
from depthplug.compat.commands import on_command_line
from depthplug.formats.fairseq_config import flatten
from depthplug.formats.fairseq_tasks import WITHOUT_TAGS, task_name
from depthplug.generators.choice import own_generator
from depthplug.generators.sequence_generator import DepthSequenceGenerator
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.models.dictionaries import build_dictionaries
from depthplug.nn import combinations
from depthplug.nn.config import PRECISIONS
from depthplug.nn.mimetic import start_mimetically
from depthplug.search.flops import Tally
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from depthplug.search.shortlist import Shortlist
from depthplug.tasks.base import DepthTask, check_task_flags, data_folder
from depthplug.tasks.config import DECODING_FLAGS, ONLY_DECODING_FLAGS, DepthTranslationConfig
from depthplug.tasks.datasets.framing import FramedPairs
from depthplug.tasks.text.hooks import TextHooks
from depthplug.tasks.text.raw_text import SpellingDictionary
from depthplug.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@register_task("depth_translation", dataclass=DepthTranslationConfig)
class DepthTranslationTask(DepthTask, TextHooks):
    """fairseq's translation task, with a depth to decode at and self-contained checkpoints."""

    cfg: DepthTranslationConfig
    model_class = DepthTransformerModel

    def __init__(self, cfg: DepthTranslationConfig, vocabulary: Vocabulary) -> None:
        super().__init__(cfg, *build_dictionaries(vocabulary, SpellingDictionary))
        self.vocabulary = vocabulary
        self.policy = Policy.from_flags(cfg)
        self._draft = Draft.from_flags(cfg.draft_depth, cfg.draft_tokens)
        self._shortlist = cfg.shortlist or self.policy.shortlist
        self._read_shortlist = functools.cache(Shortlist.read)

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        if parser.get_default("unkpen") is not None:
            parser.set_defaults(unkpen=math.inf)

    @classmethod
    def setup_task(cls, cfg: DepthTranslationConfig, **kwargs: Any) -> "DepthTranslationTask":
        check_task_flags(cfg)
        for name in *DECODING_FLAGS, *ONLY_DECODING_FLAGS:
            if len(values := on_command_line(flag(name))) > 1 and getattr(cfg, name) is not True:
                listed = " and ".join(sorted(values))
                raise DepthplugError(f"{flag(name)} is given twice, as {listed}: keep one")
        for text in on_command_line("--model-overrides"):
            try:
                dict(**ast.literal_eval(text))
            except (SyntaxError, TypeError, ValueError) as error:
                raise DepthplugError(f"--model-overrides {text}: must be a Python dict") from error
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

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        super().load_dataset(split, *args, **kwargs)
        if (codec := self.framing) is not None:
            self.datasets[split] = FramedPairs(self.dataset(split), codec)
        if split != self.cfg.train_subset:
            self.note_targets(
                split, (self.cfg.source_lang, self.cfg.target_lang), self.dataset(split)
            )

    def check_loaded(self, path: str, trained: Any, overrides: dict[str, Any]) -> None:
        """Of a checkpoint that fairseq has loaded. `trained` is the config of its own task."""
        if (task := task_name(flatten(trained), path)) not in WITHOUT_TAGS:
            raise DepthplugError(
                f"{path} needs its language tokens: decode it with `depthplug translate`, "
                f"or at full depth with --task {task}"
            )
        given = {key.removeprefix("task_"): value for key, value in flatten(overrides).items()}
        for name in filter(given.__contains__, (*DECODING_FLAGS, *ONLY_DECODING_FLAGS)):
            raise DepthplugError(
                f"--model-overrides cannot set {name}: pass {flag(name)} {given[name]} instead"
            )

    def _refuse_unused(self, is_given: Callable[[str], object]) -> None:
        """Training and validation decode only for --eval-bleu."""
        for name in filter(is_given, ONLY_DECODING_FLAGS):
            raise DepthplugError(f"{flag(name)} has no effect here, as it is a flag of decoding")
        for name in filter(is_given, () if self.cfg.eval_bleu else DECODING_FLAGS):
            raise DepthplugError(f"{flag(name)} has no effect here without --eval-bleu")

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> Any:
        self._refuse_unused(lambda name: on_command_line(flag(name)))  # for fairseq-validate
        return super().valid_step(sample, model, criterion)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> DepthTransformerModel:
        model: DepthTransformerModel = super().build_model(cfg, from_checkpoint)
        if not from_checkpoint:
            self._freeze(model)
            if self.cfg.mimetic_init and self._start_path()[0] is None:
                start_mimetically(model.decoder)
        self._plan(self._for_checking(model))  # Refuse a bad depth or policy early.
        tuned = None if self.cfg.fp16 else self.policy.precision
        if from_checkpoint and (precision := self.cfg.precision or tuned):
            model.set_precision(precision)
        if not from_checkpoint:
            self._refuse_unused(lambda name: getattr(self.cfg, name) not in (None, False))
        if self.cfg.eval_bleu:
            self.sequence_generator = self.bleu_generator(self._for_checking(model))
            self.validation_text(self._for_checking(model)).check_libraries()
        return model

    def _freeze(self, model: DepthTransformerModel) -> None:
        has_blocks = bool(model.decoder.config.exit_blocks)
        if has_blocks or self.cfg.exit_freeze_model:
            name = "--exit-blocks" if has_blocks else "--exit-freeze-model"
            if self._start_path()[0] is None:
                raise DepthplugError(f"{name} needs --finetune-from-model")
            if has_blocks and self.pairs:
                raise DepthplugError(f"{name} serves one language pair: use --criterion nxm_loss")
            model.check_combines({"exit_freeze_model": self.cfg.exit_freeze_model})
            model.freeze_all_but("blocks" if has_blocks else "halting")

    def _for_checking(self, model: DepthTransformerModel) -> DepthTransformerModel:
        """A view on which the decoding flags can be tried."""
        return model

    def _for_decoding(self, model: DepthTransformerModel) -> DepthTransformerModel:
        return model

    def _plan(self, model: DepthTransformerModel) -> Plan:
        model, shortlist = self._for_decoding(model), None
        if self._shortlist:
            shortlist = self._read_shortlist(self._shortlist, self.vocabulary_of(model))
        plan = Plan(model, self.policy, shortlist=shortlist, draft=self._draft)
        plan.check_pair(f"{self.vocabulary.source_lang}-{self.vocabulary.target_lang}")
        return plan

    def build_generator(
        self, models: Sequence[DepthTransformerModel], args: Any, **kwargs: Any
    ) -> Any:
        """Our search, or fairseq's for the flags that need it. Both run at the task's depth."""
        plans = [self._plan(model) for model in models]
        is_default = getattr(args, "beam", SearchOptions.beam) == SearchOptions.beam
        if self.policy.beam and is_default and not on_command_line("--beam"):
            args.beam = self.policy.beam
        generator = own_generator(plans, args)
        self._decoder, self._constrained = plans[0].model, bool(getattr(args, "constraints", None))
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
                "shortlist": self._shortlist,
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
