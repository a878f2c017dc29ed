"""What our tasks share: the model to train, --autocast, and self-contained checkpoints."""

import importlib.util
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from fairseq import utils

from depthplug.base.cluster import slurm_gave_gpus, why_no_gpu
from depthplug.base.errors import DepthplugError
from depthplug.compat.memory import settle
from depthplug.compat.trainer import HookedTask
from depthplug.criterions.base import DepthCriterion
from depthplug.formats.checkpoint import (
    TASK_STATE_KEY,
    TRAITS_KEY,
    Checkpoint,
    stored_traits,
    stored_vocabulary,
)
from depthplug.formats.opening import is_foreign, read_model
from depthplug.kernels.training.ops import training_kernels
from depthplug.kernels.training.products import has_fast_integers
from depthplug.models.base import DepthModel
from depthplug.nn import combinations
from depthplug.nn.config import StackConfig
from depthplug.nn.precision import has_fast_bf16
from depthplug.nn.traits import Traits
from depthplug.optimizers.updating import speed_up
from depthplug.tasks.config import DepthTaskConfig
from depthplug.text.prompts import with_usual_prompt
from depthplug.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


class DepthTask(HookedTask):
    """It goes before a stock task among a class's bases."""

    model_class: ClassVar[type[DepthModel]]
    vocabulary: Vocabulary
    traits = Traits()
    _stacks_to_train: dict[str, StackConfig] | None = None
    _step = -1, 0  # the update, and how many of this rank's batches have come before in it

    @property
    def pairs(self) -> tuple[str, ...]:
        return self.vocabulary.pairs

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        """Build our model, from a stock `transformer` config too."""
        if from_checkpoint:
            model = self.model_class.build_model(cfg, self, trained=True)
            model.adopt(self.traits)
            return model
        _check_gpus(self.cfg)
        start, resumed = self._start()
        self.resumed_batching = None if start is None else start.batching
        self.traits = Traits() if start is None else start.traits
        model = self.model_class.build_model(cfg, self, start=start, resumed=resumed)
        self._stacks_to_train = {name: one.config for name, one in model.stacks.items()}
        return model

    def _start_path(self) -> tuple[Path | None, bool]:
        """The checkpoint that fairseq will start from, and whether it takes its optimiser."""
        cfg = self.cfg
        last = Path(cfg.restore_file.replace(".pt", f"{cfg.checkpoint_suffix}.pt"))
        if cfg.restore_file == "checkpoint_last.pt":
            last = cfg.save_dir / last
            if cfg.continue_once is not None and not last.is_file():
                return Path(cfg.continue_once), not cfg.reset_optimizer
        if last.is_file():
            return last, not cfg.reset_optimizer
        return None if cfg.finetune_from_model is None else Path(cfg.finetune_from_model), False

    def _start(self) -> tuple[Checkpoint | None, bool]:
        """As `_start_path`, but read, and checked against the data."""
        path, resumed = self._start_path()
        if path is None:
            return None, resumed
        # Rank 0 verifies a checkpoint when it loads it.
        checkpoint = read_model(path) if is_foreign(path) else Checkpoint.read(path, verify=False)
        if (known := checkpoint.vocabulary) is not None:
            self._check_vocabulary(known, path)
            if self.vocabulary.pipeline.is_empty:
                self.vocabulary = replace(self.vocabulary, pipeline=known.pipeline)
        logger.info("the model's sizes are those of %s", path)
        return checkpoint, resumed

    def _check_vocabulary(self, known: Vocabulary, origin: object) -> None:
        self.vocabulary.check_same_symbols(known.spelled_out(), self.cfg.data, origin)
        if known.pairs and known.pairs != self.pairs:
            raise DepthplugError(
                f"{origin} needs --task depth_multilingual_translation "
                f"--lang-pairs {','.join(known.pairs)}"
            )
        if self.pairs and not known.pairs:
            raise DepthplugError(f"{origin} has no language tokens: use --task depth_translation")
        if known.tags is not None:  # The data may spell its languages in another way.
            langs = self.cfg.source_lang, self.cfg.target_lang
            known = with_usual_prompt(known, *langs)
            pair, *_ = known.matching_pairs(*langs, origin)
            self.vocabulary = known.spelled_out().for_pair(pair)

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        """Refuse a criterion that would leave a part of the model untrained."""
        criterion = super().build_criterion(cfg, *args, **kwargs)
        if self._stacks_to_train:
            name = getattr(cfg, "_name", None) or cfg.criterion
            ours = isinstance(criterion, DepthCriterion)
            options = criterion.options if ours else {"criterion": name}
            combinations.check_stacks(self._stacks_to_train, options)
            self._note_trained(self._stacks_to_train, name)
        return criterion

    def _note_trained(self, stacks: dict[str, StackConfig], criterion: str) -> None:
        """Which depths this run makes usable, and for which languages."""
        flexible = {"nxm_loss": list(stacks), "exit_oracle_loss": ["decoder"]}.get(criterion, [])
        flexible += [name for name, one in stacks.items() if one.gated or one.layerdrop]
        only = {name: x for name, x in self.traits.only_depths.items() if name not in flexible}
        vocabulary, pair = self.vocabulary, None
        if vocabulary.tags is not None and len(vocabulary.offered_pairs) > 1:
            pair = f"{vocabulary.source_lang}-{vocabulary.target_lang}"
        blocks, own = pair if criterion == "exit_block_loss" else None, self.traits.default_pair
        default = own if blocks and own in vocabulary.offered_pairs else pair
        routes = self.traits.routes if criterion == "exit_block_loss" else {}
        self.traits = replace(
            self.traits, only_depths=only, block_pair=blocks, default_pair=default, routes=routes
        )

    def adopt_optimizer(self, optimizer: Any, model: Any) -> None:
        speed_up(optimizer, model)

    def get_batch_iterator(self, dataset: Any, *args: Any, epoch: int = 1, **options: Any) -> Any:
        """The pip build cuts batches by the epoch in which its process began.

        A resumed run would get other batches than the one before it, and so repeat some samples.
        """
        if options.get("update_epoch_batch_itr") or not self.can_reuse_epoch_itr(dataset):
            return super().get_batch_iterator(dataset, *args, epoch=epoch, **options)
        earlier = self.dataset_to_epoch_iter.get(dataset)
        iterator = super().get_batch_iterator(dataset, *args, epoch=1, **options)
        if iterator is not earlier:
            iterator.epoch = max(epoch, 1)
            dataset.set_epoch(epoch)
        return iterator

    def train_step(
        self,
        sample: Any,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """A schedule that follows the sample's "update" survives a resume."""
        settle(sample["target"].is_cpu)
        self._seed_batch(update_num)
        sample, criterion = {**sample, "update": update_num}, self._autocast(criterion, sample)
        rest = optimizer, update_num, *args
        with self._kernels_for(sample):
            return super().train_step(sample, model, criterion, *rest, **kwargs)

    def _kernels_for(self, sample: Any) -> Any:
        device = sample["target"].device
        in_integers = self._is_automatic and not has_fast_bf16(device) and has_fast_integers(device)
        return training_kernels(in_integers)

    @property
    def _is_automatic(self) -> bool:
        return str(self.cfg.autocast) == "auto" and not (self.cfg.fp16 or self.cfg.amp)

    def _seed_batch(self, update: int) -> None:
        """Give each batch of an update its own dropout, gates and depths, on whichever rank it is.

        fairseq seeds all ranks alike. That seed stays for the update's first batch.
        """
        earlier = self._step[1] + 1 if self._step[0] == update else 0
        self._step, place = (update, earlier), earlier
        if torch.distributed.is_initialized():
            place = earlier * torch.distributed.get_world_size() + torch.distributed.get_rank()
        if place:
            entropy = np.random.SeedSequence([self.cfg.seed % 2**64, update, place])
            utils.set_torch_seed(int(entropy.generate_state(1)[0]))

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> Any:
        with_kernels = self._kernels_for(sample)  # --eval-bleu has those of decoding.
        return super().valid_step(sample, model, with_kernels(self._autocast(criterion, sample)))

    def _autocast(self, criterion: Callable[..., Any], sample: Any) -> Callable[..., Any]:
        """The criterion under --autocast. The backward pass and --eval-bleu stay outside."""
        device = sample["target"].device
        if str(self.cfg.autocast) == "bf16" or (self._is_automatic and has_fast_bf16(device)):
            return torch.autocast(device.type, torch.bfloat16)(criterion)
        return criterion

    def state_dict(self) -> dict[str, Any]:
        traits = {TRAITS_KEY: record} if (record := self.traits.record()) else {}
        return {**super().state_dict(), TASK_STATE_KEY: self.vocabulary.state_dict(), **traits}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._stacks_to_train is None:  # Training has read them, and has its own by now.
            self.traits = stored_traits(state_dict)
        if (known := stored_vocabulary(state_dict, "the checkpoint")) is not None:
            self._check_vocabulary(known, "the checkpoint")
            if known.pipeline.subwords is not None or self.vocabulary.pipeline.is_empty:
                self.vocabulary = replace(self.vocabulary, pipeline=known.pipeline)


def _check_gpus(cfg: DepthTaskConfig) -> None:
    if slurm_gave_gpus() and not (cfg.cpu or torch.cuda.is_available()):
        raise DepthplugError(
            f"this Slurm job has GPUs, but PyTorch finds none: {why_no_gpu(torch.version.cuda)}; "
            "or pass --cpu"
        )


def data_folder(cfg: Any) -> Path:
    """The first of a task's folders."""
    if not cfg.data:
        raise DepthplugError(f"{cfg._name} needs a data folder")
    folder = Path(utils.split_paths(cfg.data)[0])
    if not folder.is_dir():
        raise DepthplugError(f"{folder}: no such data folder")
    return folder


def check_task_flags(cfg: DepthTaskConfig) -> None:
    sharding = {
        "--ddp-backend fully_sharded": str(cfg.ddp_backend) == "fully_sharded",
        "--model-parallel-size": cfg.model_parallel_size > 1,
        "--pipeline-model-parallel": cfg.pipeline_model_parallel,
    }
    for name in filter(sharding.__getitem__, sharding):
        raise DepthplugError(
            f"{name} is not supported, as each rank needs the whole model: "
            "to save memory, use --checkpoint-activations or a lower --max-tokens"
        )
    if cfg.bf16 and importlib.util.find_spec("torch_xla") is None:
        raise DepthplugError(
            "--bf16 switches fairseq to TPU mode: "
            "train with --autocast bf16, or decode with --precision bf16"
        )
    formats = {"autocast": str(cfg.autocast), "precision": getattr(cfg, "precision", None)}
    combinations.check({**formats, "fp16": cfg.fp16, "amp": cfg.amp})
