"""What our fairseq models share: building from flags and checkpoints, loading and packing."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar, NamedTuple, TypeVar

from fairseq.data import Dictionary
from fairseq.models import BaseFairseqModel
from omegaconf import DictConfig, open_dict
from torch import Tensor, nn

from depthplug import combinations
from depthplug.base.errors import DepthplugError
from depthplug.models import architecture, presets
from depthplug.models.checkpoint import Checkpoint
from depthplug.models.inheritance import inherit
from depthplug.models.weights import check_fit, current_names, with_new_parameters
from depthplug.nn.decoder import Decoder, ExitClassifier
from depthplug.nn.encoder import Encoder
from depthplug.nn.masked_head import MaskedHead
from depthplug.nn.packing import pack, unpack
from depthplug.nn.stack import Stack, StackT

ModelT = TypeVar("ModelT", bound="DepthModel")


class Size(NamedTuple):
    """The shape of a model's last stack, and its parameters with and without the embeddings."""

    layers: int
    width: int
    parameters: int
    inner_parameters: int


class DepthModel(BaseFairseqModel):
    """It goes before a stock model class among a class's bases.

    Attributes:
        flags: the dataclass of its options.
        kind: a key of `presets.KINDS`.
    """

    flags: ClassVar[type]
    kind: ClassVar[str] = presets.TRANSLATION
    _packed = _int8 = False
    _new: tuple[str, ...] = ()  # the parameters that the next checkpoint does not provide

    @classmethod
    def build_model(
        cls: type[ModelT],
        cfg: Any,
        task: Any,
        *,
        trained: bool = False,
        start: Checkpoint | None = None,
        resumed: bool = True,
    ) -> ModelT:
        """Build from a depthplug or stock `transformer` config.

        The resolved options are written back to `cfg`, which fairseq saves: a checkpoint then
        does not depend on the presets of the version that reads it.

        Args:
            trained: whether `cfg` comes from a checkpoint.
            start: the checkpoint that training will start from, which decides the sizes.
            resumed: whether training takes its optimiser too, so that no parameter can be new.
        """
        name, given = architecture.given_options(cfg, trained=trained)
        cls.check_kind(name, f"--arch {name}")
        if start is not None:
            cls.check_kind(start.architecture, start.path)
            given = inherit(given, start.options, start.path, resumed=resumed)
        positions = task.max_positions() or ()
        positions = (positions,) * 2 if isinstance(positions, int) else positions
        limits = dict(zip(architecture.STACKS.values(), positions, strict=False))
        options = architecture.resolve(name, {**limits, **given})
        if isinstance(cfg, DictConfig) and name in presets.PRESETS:
            own = {one.name for one in fields(cls.flags)}
            with open_dict(cfg):
                cfg.update({key: value for key, value in options.items() if key in own})
        dictionaries = task.source_dictionary, task.target_dictionary
        model = cls.from_options(options, *dictionaries, getattr(task, "pairs", ()))
        if start is not None:
            changed = [key for key in architecture.ADDITIONS if options[key] != start.options[key]]
            model._new = tuple(name for key in changed for name in architecture.ADDITIONS[key])
            model.fitting_weights(start.weights)
        return model

    @classmethod
    def from_options(
        cls: type[ModelT],
        options: architecture.Options,
        source: Dictionary,
        target: Dictionary,
        pairs: tuple[str, ...] = (),
    ) -> ModelT:
        """Build from resolved options, two dictionaries, and a multilingual model's pairs."""
        raise NotImplementedError

    @classmethod
    def check_kind(cls, name: str, origin: object) -> None:
        """Refuse the architecture `name` if it is of another kind."""
        kinds = presets.KINDS
        if (found := kinds.get(name, kinds[presets.TRANSLATION])) != kinds[cls.kind]:
            raise DepthplugError(f"{origin} is {found}, but {kinds[cls.kind]} is needed")

    @property
    def stacks(self) -> dict[str, Stack]:
        return {name: one for name, one in self.named_children() if isinstance(one, Stack)}

    @property
    def parts(self) -> tuple[Encoder | None, Decoder | MaskedHead]:
        """What a criterion's objective gets."""
        raise NotImplementedError

    def check_combines(self, options: Mapping[str, Any]) -> None:
        """Refuse `options` that do not go with this model, or with each other."""
        combinations.check_stacks({name: one.config for name, one in self.stacks.items()}, options)

    def size(self) -> Size:
        *_, top = self.stacks.values()
        tables = {
            one.weight
            for name, one in self.named_modules()
            if isinstance(one, nn.Embedding | ExitClassifier) or name.endswith("output_projection")
        }
        total = sum(one.numel() for one in self.parameters())
        inner = total - sum(one.numel() for one in tables)
        return Size(top.config.layers, top.config.width, total, inner)

    def fitting_weights(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint's weights under this model's names, or an error that says what differs."""
        expected, parameters = self.state_dict(), dict(self.named_parameters())
        tied = "decoder.output_projection.weight" not in parameters
        markers = {name: one for name, one in expected.items() if name.endswith(".version")}
        renamed = {**current_names(weights, tied=tied), **markers}
        renamed = with_new_parameters(renamed, expected, self._new)
        check_fit(renamed, expected)
        return renamed

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True, **_: Any
    ) -> Any:
        weights = self.fitting_weights(state_dict) if strict else dict(state_dict)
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

    def _apply(self: ModelT, *args: Any, **kwargs: Any) -> ModelT:
        """`.to()`, `.half()` and `.cuda()` end up here, and the packed copies must follow."""
        super()._apply(*args, **kwargs)
        self._repack()
        return self

    def _repack(self) -> None:
        if self._packed:
            pack(self, int8=self._int8)

    def train(self: ModelT, mode: bool = True) -> ModelT:
        """Training would leave the packed copies behind, so it drops them."""
        if mode and self._packed:
            self._packed = False
            unpack(self)
        super().train(mode)
        return self

    def _as_view(self, view: ModelT) -> ModelT:
        """Give a model that shares these weights the same state."""
        view._packed, view._int8, view.training = self._packed, self._int8, self.training
        return view


def checked_view(stack: StackT, depth: int | None, name: str) -> StackT:
    """Of the "encoder" or "decoder" at a depth that a user gave."""
    layers = stack.config.layers
    if depth is not None and (isinstance(depth, bool | float) or depth not in range(1, layers + 1)):
        raise DepthplugError(
            f"--{name}-depth {depth!r} is out of range: this model allows 1 to {layers}"
        )
    if depth not in (None, layers):
        combinations.check_stacks({name: stack.config}, {f"{name}_depth": depth})
    return stack.view(depth)
