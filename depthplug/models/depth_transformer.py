"""`depth_transformer` and its presets."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel, register_model, register_model_architecture
from omegaconf import DictConfig, open_dict
from torch import Tensor

from depthplug.errors import DepthplugError
from depthplug.models import architecture
from depthplug.models.adapters import DepthDecoder, DepthEncoder
from depthplug.models.checkpoint import Checkpoint
from depthplug.models.config import DepthTransformerConfig
from depthplug.models.precision import precision_dtype
from depthplug.models.weights import check_fit, current_names, with_new_parameters
from depthplug.nn.embeddings import embedding_table
from depthplug.nn.packing import pack, unpack

StackT = TypeVar("StackT", DepthEncoder, DepthDecoder)


@register_model("depth_transformer", dataclass=DepthTransformerConfig)
class DepthTransformerModel(FairseqEncoderDecoderModel):
    """A Transformer that can stop after any encoder and any decoder layer."""

    encoder: DepthEncoder
    decoder: DepthDecoder

    def __init__(self, encoder: DepthEncoder, decoder: DepthDecoder) -> None:
        super().__init__(encoder, decoder)
        self._packed = self._int8 = False
        self._frozen = False
        self._new: tuple[str, ...] = ()  # the parameters that the next checkpoint does not provide

    @classmethod
    def build_model(
        cls,
        cfg: Any,
        task: Any,
        *,
        trained: bool = False,
        start: Checkpoint | None = None,
        resumed: bool = True,
    ) -> "DepthTransformerModel":
        """Build from a depthplug or stock `transformer` config.

        The resolved options are written back to `cfg`, which fairseq saves: a checkpoint then
        does not depend on the presets of the version that reads it.

        Args:
            trained: whether `cfg` comes from a checkpoint.
            start: the checkpoint that training will start from, which decides the sizes.
            resumed: whether training takes its optimiser too, so that no parameter can be new.
        """
        name, given = architecture.given_options(cfg, trained=trained)
        if start is not None:
            given = architecture.inherit(given, start.options, start.path, resumed=resumed)
        limits = dict(zip(architecture.STACKS.values(), task.max_positions() or (), strict=False))
        options = architecture.resolve(name, {**limits, **given})
        if isinstance(cfg, DictConfig) and name in architecture.PRESETS:
            with open_dict(cfg):
                cfg.update(options)
        model = cls.from_options(options, task.source_dictionary, task.target_dictionary)
        if start is not None:
            additions = architecture.ADDITIONS.items()
            model._new = tuple(
                name for key, name in additions if options[key] != start.options[key]
            )
            model.fitting_weights(start.weights)
        return model

    @classmethod
    def from_options(
        cls, options: architecture.Options, source: Dictionary, target: Dictionary
    ) -> "DepthTransformerModel":
        """Build from resolved options and two dictionaries."""
        encoder, decoder = (architecture.stack_config(options, one) for one in architecture.STACKS)
        source_table = embedding_table(len(source), encoder.width, source.pad())
        if not options["share_all_embeddings"]:
            target_table = embedding_table(len(target), decoder.width, target.pad())
        elif source == target:
            target_table = source_table
        else:
            raise DepthplugError(
                "--share-all-embeddings needs one dictionary for both languages, but they differ "
                f"({len(source)} and {len(target)} types)"
            )
        tied = options["share_decoder_input_output_embed"]
        return cls(
            DepthEncoder(encoder, source, source_table),
            DepthDecoder(decoder, target, target_table, encoder.width, tied=tied),
        )

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None,
        prev_output_tokens: Tensor,
        objective: Callable[[DepthEncoder, DepthDecoder], Any] | None = None,
    ) -> Any:
        """(batch, time) tokens to `(logits, extra)`, as stock criterions expect.

        A criterion that needs more than the last exit passes an `objective`, whose result is
        returned. It runs in here because DistributedDataParallel watches only this call.
        """
        if objective is not None:
            return objective(self.encoder, self.decoder)
        return self.decoder(prev_output_tokens, self.encoder(src_tokens))

    def at_depth(
        self, encoder_depth: int | None, decoder_depth: int | None
    ) -> "DepthTransformerModel":
        """A view of the first layers of each stack, sharing all weights. None means all layers."""
        view = DepthTransformerModel(
            _view(self.encoder, encoder_depth, "encoder"),
            _view(self.decoder, decoder_depth, "decoder"),
        )
        view._packed, view._int8 = self._packed, self._int8
        return view

    def fitting_weights(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint's weights under this model's names, or an error that says what differs."""
        expected = self.state_dict()
        tied = self.decoder.output_projection.weight is self.decoder.embed_tokens.weight
        markers = {name: expected[name] for name in ("encoder.version", "decoder.version")}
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

    def freeze_all_but_halting(self) -> None:
        """The frozen stacks also run without dropout, as they will when decoding."""
        if self.decoder.halting is None:
            raise DepthplugError("--exit-freeze-model needs --halting")
        self.requires_grad_(False)
        self.decoder.halting.requires_grad_(True)
        self._frozen = True
        self.train(self.training)

    def set_precision(self, precision: str) -> None:
        """For decoding. With int8 the parameters stay fp32, and their packed copies are rounded."""
        dtype = precision_dtype(precision)
        self._int8 = precision == "int8"
        self.to(dtype)

    @property
    def precision(self) -> str:
        """Such as "float32" or "int8"."""
        return "int8" if self._int8 else str(self.decoder.dtype).removeprefix("torch.")

    def prepare_for_inference_(self, cfg: Any = None) -> None:
        """Fuse and pack the weights.

        This cannot wait for the generator: --eval-bleu builds that before training starts.
        """
        self.eval()
        self._packed = True
        self._repack()

    def _apply(self, *args: Any, **kwargs: Any) -> "DepthTransformerModel":
        """`.to()`, `.half()` and `.cuda()` end up here, and the packed copies must follow."""
        super()._apply(*args, **kwargs)
        self._repack()
        return self

    def _repack(self) -> None:
        if self._packed:
            pack(self, int8=self._int8)

    def train(self, mode: bool = True) -> "DepthTransformerModel":
        """Training would leave the packed copies behind, so it drops them."""
        if mode and self._packed:
            self._packed = False
            unpack(self)
        super().train(mode and not self._frozen)
        self.training = mode
        return self


def _view(stack: StackT, depth: int | None, name: str) -> StackT:
    layers = stack.config.layers
    if depth is None:
        depth = layers
    if isinstance(depth, bool | float) or depth not in range(1, layers + 1):
        raise DepthplugError(
            f"--{name}-depth {depth!r} is out of range: this model allows 1 to {layers}"
        )
    view = copy.copy(stack)
    view.depth = depth
    return view


for _preset in sorted(architecture.PRESETS.keys() - {"depth_transformer"}):
    # The names alone: hydra never calls these functions, so `build_model` applies the presets.
    register_model_architecture("depth_transformer", _preset)(lambda args: None)
