"""What our fairseq models share: building from flags and checkpoints, loading and packing."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar

from fairseq.models import BaseFairseqModel
from omegaconf import DictConfig, open_dict
from torch import Tensor
from typing_extensions import Self

from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.weights import fitting_weights
from depthplug.kernels.matrices import floats_of
from depthplug.kernels.packing import pack, unpack
from depthplug.models.adapters import DepthDecoder, DepthEncoder
from depthplug.models.architecture import given_options, inherit
from depthplug.nn.model import Model
from depthplug.nn.model_config import ADDITIONS, STACKS
from depthplug.nn.presets import PRESETS, resolve


class DepthModel(Model, BaseFairseqModel):
    """It goes before a stock model class among a class's bases.

    Attributes:
        flags: the dataclass of its options.
    """

    flags: ClassVar[type]
    encoder_class, decoder_class = DepthEncoder, DepthDecoder
    _packed = _is_generation_fast = False
    _new: tuple[str, ...] = ()  # the parameters that the next checkpoint does not provide

    @classmethod
    def build_model(
        cls,
        cfg: Any,
        task: Any,
        *,
        trained: bool = False,
        start: Checkpoint | None = None,
        resumed: bool = True,
    ) -> Self:
        """Build from a depthplug or stock `transformer` config.

        The resolved options are written back to `cfg`, which fairseq saves: a checkpoint then
        does not depend on the presets of the version that reads it.

        Args:
            trained: whether `cfg` comes from a checkpoint.
            start: the checkpoint that training will start from, which decides the sizes.
            resumed: whether training takes its optimiser too, so that no parameter can be new.
        """
        name, given = given_options(cfg, trained=trained)
        cls.check_kind(name, f"--arch {name}")
        if start is not None:
            cls.check_kind(start.architecture, start.path)
            given = inherit(given, start, resumed=resumed)
        positions = task.max_positions() or ()
        positions = (positions,) * 2 if isinstance(positions, int) else positions
        limits = dict(zip(STACKS.values(), positions, strict=False))
        options = resolve(name, {**limits, **given})
        if isinstance(cfg, DictConfig) and name in PRESETS:
            own = {one.name for one in fields(cls.flags)}
            with open_dict(cfg):
                cfg.update({key: value for key, value in options.flags.items() if key in own})
        dictionaries = task.source_dictionary, task.target_dictionary
        model = cls.from_options(options, *dictionaries, getattr(task, "pairs", ()))
        if start is not None:
            changed = [key for key in ADDITIONS if options.flags[key] != start.options.flags[key]]
            model._new = tuple(name for key in changed for name in ADDITIONS[key])
            fitting_weights(model, start.weights, model._new)
            if start.path.is_dir():  # fairseq itself loads only its own files.
                model.load_state_dict({name: floats_of(x) for name, x in start.weights.items()})
        return model

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True, assign: bool = False, **_: Any
    ) -> Any:
        weights = fitting_weights(self, state_dict, self._new) if strict else dict(state_dict)
        result = super().load_state_dict(weights, strict)
        self._new = ()
        self._repack()
        return result

    def prepare_for_inference_(self, cfg: Any = None) -> None:
        """Fuse and pack the weights.

        This cannot wait for the generator: --eval-bleu builds that before training starts.
        """
        self.eval()
        self._packed = True
        self._repack()

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        """`.to()`, `.half()` and `.cuda()` end up here, and the packed copies must follow."""
        super()._apply(*args, **kwargs)
        self._repack()
        return self

    def _repack(self) -> None:
        if self._packed:
            pack(self)

    def train(self, mode: bool = True) -> Self:
        """Training would leave the packed copies behind, so it drops them."""
        if mode and self._packed:
            self._packed = False
            unpack(self)
        super().train(mode)
        return self
