"""The `depth_multilingual_translation` task."""

import math
from argparse import Namespace
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from fairseq.data import LanguagePairDataset
from fairseq.data.multilingual.sampling_method import temperature_sampling, uniform
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from depthplug.base.errors import DepthplugError
from depthplug.criterions.base import Logs
from depthplug.formats.checkpoint import stored_vocabulary
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.models.dictionaries import build_dictionaries
from depthplug.tasks.config import DepthMultilingualConfig
from depthplug.tasks.datasets.pairs import PairsDataset, log_pairs, merge_logs, split_by_pair
from depthplug.tasks.depth_translation import DepthTranslationTask
from depthplug.text.vocabulary import Vocabulary, binarised_pairs, parse_pairs, split_pair


@register_task("depth_multilingual_translation", dataclass=DepthMultilingualConfig)
class DepthMultilingualTask(DepthTranslationTask):
    """One model for several pairs. -s and -t choose among them."""

    cfg: DepthMultilingualConfig

    @classmethod
    def _read_vocabulary(cls, cfg: DepthMultilingualConfig, folder: Path) -> Vocabulary:
        if not 0 < cfg.sampling_temperature < math.inf:
            raise DepthplugError(
                f"--sampling-temperature {cfg.sampling_temperature}: must be above 0"
            )
        if cfg.lang_pairs is None and cfg.source_lang and cfg.target_lang:
            cfg.lang_pairs = f"{cfg.source_lang}-{cfg.target_lang}"
        cfg.lang_pairs = cfg.lang_pairs or ",".join(binarised_pairs(folder))
        if not cfg.lang_pairs:
            raise DepthplugError(f"{folder} does not tell the language pairs: pass --lang-pairs")
        return Vocabulary.read_multilingual(folder, parse_pairs(cfg.lang_pairs))

    @property
    def _chosen_pairs(self) -> list[str]:
        cfg = self.cfg
        return self.vocabulary.matching_pairs(cfg.source_lang, cfg.target_lang, "the model")

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **_: Any) -> None:
        datasets = {one: self._dataset(one, split, epoch, combine) for one in self._chosen_pairs}
        sizes, method, ratios = (
            list(map(len, datasets.values())),
            str(self.cfg.sampling_method),
            None,
        )
        if split == self.cfg.train_subset and method != "concat":
            temperature = self.cfg.sampling_temperature
            ratios = (
                uniform(sizes) if method == "uniform" else temperature_sampling(sizes, temperature)
            )
        self.datasets[split] = PairsDataset(
            datasets,
            self.pairs,
            sampling_ratios=ratios,
            seed=self.cfg.seed,
            epoch=epoch,
            split=split,
            shuffle=split != "test",
        )

    def _dataset(self, pair: str, split: str, epoch: int, combine: bool) -> LanguagePairDataset:
        """As fairseq's bilingual task reads it, which finds the files of either direction."""
        flags = Namespace(
            **{one.name: getattr(self.cfg, one.name) for one in fields(TranslationConfig)}
        )
        flags.source_lang, flags.target_lang = split_pair(pair)
        task = TranslationTask(flags, self.src_dict, self.tgt_dict)
        try:
            task.load_dataset(split, epoch, combine)
        except FileNotFoundError as error:
            raise DepthplugError(f"{self.cfg.data} has no {split} data for {pair}") from error
        if split != self.cfg.train_subset:
            self.note_targets(split, split_pair(pair), task.dataset(split))
        return task.dataset(split)

    def _for_checking(self, model: DepthTransformerModel) -> DepthTransformerModel:
        return model.for_pair(self._chosen_pairs[0])

    def _for_decoding(self, model: DepthTransformerModel) -> DepthTransformerModel:
        first, *others = self._chosen_pairs
        return model if others or model.pair is not None else model.for_pair(first)

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> Any:
        """Each pair runs its own layers."""
        losses, sizes, logs = [], [], {}
        for place, part in split_by_pair(sample, self.tgt_dict.pad()):
            pair = self.pairs[place]
            loss, size, logs[pair] = super().valid_step(part, model.for_pair(pair), criterion)
            losses.append(loss)
            sizes.append(size)
        return sum(losses), sum(sizes), merge_logs(logs, self.pairs)

    def reduce_metrics(self, logging_outputs: Logs, criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        log_pairs(logging_outputs, self.pairs)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """For decoding, the pairs are the checkpoint's."""
        known = stored_vocabulary(state_dict, "the checkpoint")
        if known is not None and known.pairs and known.pairs != self.pairs:
            self.vocabulary = replace(self.vocabulary, pairs=known.pairs)
            # In place, as fairseq's commands have taken the dictionaries by now.
            dictionaries = zip(
                (self.src_dict, self.tgt_dict), build_dictionaries(self.vocabulary), strict=True
            )
            for old, new in dictionaries:
                vars(old).update(vars(new))
        super().load_state_dict(state_dict)
