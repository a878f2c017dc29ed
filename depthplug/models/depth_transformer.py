"""`depth_transformer` and its presets."""

from collections.abc import Callable
from typing import Any

from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel, register_model, register_model_architecture
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.models import architecture, presets
from depthplug.models.adapters import DepthDecoder, DepthEncoder
from depthplug.models.base import DepthModel, checked_view
from depthplug.models.config import DepthTransformerConfig
from depthplug.models.precision import precision_dtype
from depthplug.nn.embeddings import embedding_table


@register_model("depth_transformer", dataclass=DepthTransformerConfig)
class DepthTransformerModel(DepthModel, FairseqEncoderDecoderModel):
    """A Transformer that can stop after any encoder and any decoder layer."""

    flags = DepthTransformerConfig
    encoder: DepthEncoder
    decoder: DepthDecoder

    def __init__(self, encoder: DepthEncoder, decoder: DepthDecoder) -> None:
        super().__init__(encoder, decoder)
        self._frozen = False

    @classmethod
    def from_options(
        cls,
        options: architecture.Options,
        source: Dictionary,
        target: Dictionary,
        pairs: tuple[str, ...] = (),
    ) -> "DepthTransformerModel":
        encoder, decoder = (
            architecture.stack_config(options, one, pairs) for one in architecture.STACKS
        )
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
            return objective(*self.parts)
        return self.decoder(prev_output_tokens, self.encoder(src_tokens))

    @property
    def parts(self) -> tuple[DepthEncoder, DepthDecoder]:
        return self.encoder, self.decoder

    def at_depth(
        self, encoder_depth: int | None, decoder_depth: int | None
    ) -> "DepthTransformerModel":
        """A view of so many layers of each stack, sharing all weights.

        They are the lowest, or with gates the likeliest. None means all, or those selected.
        """
        return self._with_stacks(
            checked_view(self.encoder, encoder_depth, "encoder"),
            checked_view(self.decoder, decoder_depth, "decoder"),
        )

    def with_thoughts(self, count: int | None) -> "DepthTransformerModel":
        """A view with so many thoughts after each token. None means as many as this one has."""
        return self._with_stacks(self.encoder, self.decoder.with_thoughts(count))

    def for_pair(self, pair: str) -> "DepthTransformerModel":
        """The view of a multilingual model for a pair such as "en-de"."""
        if pair not in (pairs := self.decoder.config.pairs):
            raise DepthplugError(f"{pair} is none of this model's pairs: {', '.join(pairs)}")
        place = pairs.index(pair)
        return self._with_stacks(self.encoder.view(None, place), self.decoder.view(None, place))

    @property
    def pair(self) -> str | None:
        """That of a multilingual model's view."""
        pairs, place = self.decoder.config.pairs, self.decoder.pair
        return pairs[place] if pairs and place is not None else None

    def _with_stacks(self, encoder: DepthEncoder, decoder: DepthDecoder) -> "DepthTransformerModel":
        return self._as_view(DepthTransformerModel(encoder, decoder))

    def freeze_all_but_halting(self) -> None:
        """The frozen stacks also run without dropout, as they will when decoding."""
        self.check_combines({"exit_freeze_model": True})
        assert self.decoder.halting is not None
        self.requires_grad_(False)
        self.decoder.halting.requires_grad_(True)
        self._frozen = True
        self.train(self.training)

    def set_precision(self, precision: str) -> None:
        """For decoding. With int8 the parameters stay fp32, and their packed copies are rounded."""
        dtype = precision_dtype(precision)
        self._int8 = precision == "int8"
        # Rounded gates could tie, and so select other layers.
        gates = {one.gates: one.gates.weight.data for one in self.stacks.values() if one.gates}
        self.to(dtype)
        for one, weight in gates.items():
            one.weight.data = weight

    @property
    def precision(self) -> str:
        """Such as "float32" or "int8"."""
        return "int8" if self._int8 else str(self.decoder.dtype).removeprefix("torch.")

    def train(self, mode: bool = True) -> "DepthTransformerModel":
        super().train(mode)
        if self._frozen:
            super().train(False)
        self.training = mode
        return self


for _preset in sorted(presets.PRESETS.keys() - presets.KINDS.keys()):
    # The names alone: hydra never calls these functions, so `build_model` applies the presets.
    register_model_architecture("depth_transformer", _preset)(lambda args: None)
