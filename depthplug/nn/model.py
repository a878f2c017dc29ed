"""Whole models: their stacks, and views of them at a depth."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, cast

import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import Self

from depthplug.base.errors import DepthplugError
from depthplug.nn import combinations, presets
from depthplug.nn.config import StackConfig
from depthplug.nn.decoder import Decoder, ExitClassifier
from depthplug.nn.embeddings import embedding_table
from depthplug.nn.encoder import Encoder
from depthplug.nn.masked_head import MaskedHead
from depthplug.nn.model_config import ModelConfig
from depthplug.nn.precision import precision_dtype
from depthplug.nn.stack import Stack
from depthplug.nn.traits import Traits
from depthplug.text.dictionary import Dictionary

MASK = "<mask>"
_SKIPPING = "let `depthplug retrofit --minutes 0` find the layers that it can spare"
Pairs = tuple[str, ...]


class Size(NamedTuple):
    """The shape of a model's last stack, and its parameters with and without the embeddings."""

    layers: int
    width: int
    parameters: int
    inner_parameters: int


def tables_of(model: nn.Module) -> set[Tensor]:
    """The weights of its embeddings and classifiers."""
    return {
        cast(Tensor, one.weight)
        for name, one in model.named_modules()
        if isinstance(one, nn.Embedding | ExitClassifier) or name.endswith("output_projection")
    }


class Model(nn.Module):
    """What the three kinds share. A view is a model that shares another's weights.

    Attributes:
        kind: a key of `presets.KINDS`.
        int8: whether its matrices are to be rounded for decoding.
    """

    kind: ClassVar[str]
    encoder_class: ClassVar[type[Encoder]] = Encoder
    decoder_class: ClassVar[type[Decoder]] = Decoder
    options: ModelConfig
    int8 = False
    traits = Traits()

    def _build(self, source: Dictionary, target: Dictionary, pairs: Pairs) -> None:
        raise NotImplementedError

    @classmethod
    def from_options(
        cls, options: ModelConfig, source: Dictionary, target: Dictionary, pairs: Pairs = ()
    ) -> Self:
        """With new weights. Only a multilingual model has `pairs`."""
        model = cls.__new__(cls)
        nn.Module.__init__(model)  # The plugin mixes in classes that take other arguments.
        model.options = options
        model._build(source, target, pairs)
        model.adopt(Traits())
        return model

    def adopt(self, traits: Traits) -> None:
        self.traits = traits
        for name, stack in self.stacks.items():
            stack.only_depths = traits.only_depths.get(name)
            routes = traits.routes.get(name, ())
            stack.routes = {len(one): tuple(layer - 1 for layer in one) for one in routes}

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
        total = sum(one.numel() for one in self.parameters())
        inner = total - sum(one.numel() for one in tables_of(self))
        return Size(top.config.layers, top.config.width, total, inner)

    def check_whole(self, purpose: str) -> None:
        if any(one.ceiling < one.config.layers for one in self.stacks.values()):
            raise DepthplugError(f"{purpose} needs all layers, but this export was cut to a depth")

    def at_depth(self, *depths: int | None) -> Self:
        """A view of so many layers of each stack.

        They are the lowest, the chosen `routes`, or with gates the likeliest. None means all, or
        those selected.
        """
        chosen = zip(self.stacks.items(), depths, strict=True)
        return self._with(**{name: _view(one, depth, name) for (name, one), depth in chosen})

    def with_thoughts(self, count: int | None) -> Self:
        """A view with so many thoughts after each token. None means as many as this one has."""
        assert isinstance(self.decoder, Decoder)
        return self._with(decoder=self.decoder.with_thoughts(count))

    def _with(self, **stacks: Stack) -> Self:
        view = copy.copy(self)
        view._modules = {**self._modules, **stacks}
        return view

    def set_precision(self, precision: str) -> None:
        """For decoding. With int8 the states stay fp32, and packing rounds the matrices."""
        dtype = precision_dtype(precision)
        self.int8 = precision == "int8"
        # Rounded gates could tie, and so select other layers.
        gates = {one.gates: one.gates.weight.data for one in self.stacks.values() if one.gates}
        self.to(dtype)
        for one, weight in gates.items():
            one.weight.data = weight

    @property
    def precision(self) -> str:
        """Such as "float32" or "int8"."""
        dtype = next(iter(self.stacks.values())).dtype
        return "int8" if self.int8 else str(dtype).removeprefix("torch.")


class TranslationModel(Model):
    """A Transformer that can stop after any encoder and any decoder layer."""

    kind = presets.TRANSLATION
    encoder: Encoder
    decoder: Decoder

    def _build(self, source: Dictionary, target: Dictionary, pairs: Pairs) -> None:
        encoder, decoder = (self.options.stack(one, pairs) for one in ("encoder", "decoder"))
        table = target_table = _token_table(source, encoder)
        if not self.options.share_all_embeddings:
            target_table = _token_table(target, decoder)
        elif source.symbols != target.symbols:
            raise DepthplugError(
                "--share-all-embeddings needs one dictionary for both languages, but they differ "
                f"({len(source)} and {len(target)} types)"
            )
        tied = self.options.share_decoder_input_output_embed
        self.encoder = self.encoder_class(encoder, source, table)
        self.decoder = self.decoder_class(decoder, target, target_table, encoder.width, tied=tied)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None,
        prev_output_tokens: Tensor,
        objective: Callable[[Encoder, Decoder], Any] | None = None,
    ) -> Any:
        """(batch, time) tokens to `(logits, extra)`, as stock criterions expect.

        A criterion that needs more than the last exit passes an `objective`, whose result is
        returned. It runs in here because DistributedDataParallel watches only this call.
        """
        if objective is not None:
            return objective(*self.parts)
        return self.decoder.logits(prev_output_tokens, self.encoder(src_tokens)), {"attn": None}

    @property
    def parts(self) -> tuple[Encoder, Decoder]:
        return self.encoder, self.decoder

    def at_depth(self, *depths: int | None) -> Self:
        """An encoder that exit blocks cannot read gets the decoder's plain layers."""
        view = super().at_depth(*depths)
        decoder, depth = view.decoder, view.decoder.depth
        if not self.offers(view.encoder.depth, depth):
            others = "".join(f" or --encoder-depth {x}" for x in self.encoder.config.exit_blocks)
            raise DepthplugError(
                f"--decoder-depth {depth} was trained only for the whole encoder{others}"
            )
        if self.suits_blocks(view.encoder.depth) or not decoder.blocks.at(depth):
            return view
        return view._with(decoder=decoder.along(decoder.plain_route(depth)))

    def offers(self, encoder_depth: int, decoder_depth: int) -> bool:
        """Whether two depths that their stacks allow go together."""
        needs_block = self.decoder.blocks.at(decoder_depth) and (
            decoder_depth not in self.decoder.plain_depths
        )
        return self.suits_blocks(encoder_depth) or not needs_block

    def suits_blocks(self, encoder_depth: int) -> bool:
        """Whether it is the whole encoder, or a block that has learned to give the same states."""
        return encoder_depth in (self.encoder.config.layers, *self.encoder.config.exit_blocks)

    @property
    def has_every_exit(self) -> bool:
        """Whether a policy may choose among the depths within one walk."""
        decoder = self.decoder
        return not (decoder.only_depths or decoder.config.exit_blocks or self.traits.routes)

    def for_pair(self, pair: str) -> Self:
        """The view of a multilingual model for a pair such as "en-de"."""
        if pair not in (pairs := self.decoder.config.pairs):
            raise DepthplugError(f"{pair} is none of this model's pairs: {', '.join(pairs)}")
        place = pairs.index(pair)
        return self._with(**{name: one.view(None, place) for name, one in self.stacks.items()})

    @property
    def pair(self) -> str | None:
        """That of a multilingual model's view."""
        pairs, place = self.decoder.config.pairs, self.decoder.pair
        return pairs[place] if pairs and place is not None else None


class LanguageModel(Model):
    """The decoder alone, without cross-attention."""

    kind = presets.LM
    decoder: Decoder

    def _build(self, source: Dictionary, target: Dictionary, pairs: Pairs) -> None:
        config, tied = self.options.stack("decoder"), self.options.share_decoder_input_output_embed
        table = _token_table(target, config)
        self.decoder = self.decoder_class(config, target, table, None, tied=tied)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        objective: Callable[[None, Decoder], Any] | None = None,
    ) -> Any:
        """As `TranslationModel.forward`. The `objective` gets None for an encoder."""
        if objective is not None:
            return objective(*self.parts)
        return self.decoder.logits(src_tokens, None), {"attn": None}

    @property
    def parts(self) -> tuple[None, Decoder]:
        return None, self.decoder


class MaskedModel(Model):
    """The encoder alone, which predicts hidden tokens. Its classifier is its embedding."""

    kind = presets.MASKED_LM
    encoder: Encoder

    def _build(self, source: Dictionary, target: Dictionary, pairs: Pairs) -> None:
        source.add_symbol(MASK)  # As fairseq's task does, if there is one.
        config = replace(self.options.stack("encoder"), decoder_layers=0)
        table = _token_table(source, config)
        self.encoder, self.lm_head = self.encoder_class(config, source, table), MaskedHead(config)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        masked_tokens: Tensor | None = None,
        objective: Callable[[Encoder, MaskedHead], Any] | None = None,
        **_: Tensor,
    ) -> Any:
        """(batch, time) tokens to `(logits, extra)`, of the `masked_tokens` alone if given.

        The `objective` is that of `TranslationModel.forward`. Some versions of fairseq's
        task pass further inputs, for other models.
        """
        if objective is not None:
            return objective(*self.parts)
        states = self.encoder(src_tokens).states
        states = self.lm_head(states if masked_tokens is None else states[masked_tokens])
        return F.linear(states, self.encoder.embed_tokens.weight), {}

    @property
    def parts(self) -> tuple[Encoder, MaskedHead]:
        return self.encoder, self.lm_head


def _token_table(dictionary: Dictionary, config: StackConfig) -> nn.Embedding:
    return embedding_table(len(dictionary), config.width, dictionary.pad(), config.init_std)


def _view(stack: Stack, depth: int | None, name: str) -> Stack:
    """Of the "encoder" or "decoder" at a depth that a user gave."""
    layers = stack.ceiling
    if depth is not None and (isinstance(depth, bool | float) or depth not in range(1, layers + 1)):
        raise DepthplugError(
            f"--{name}-depth {depth!r} is out of range: this model allows 1 to {layers}"
        )
    if depth is not None and depth not in stack.depths:
        trains = not stack.is_causal or stack.route[0].has_source  # A language model only skips.
        fixes = [f"run `depthplug retrofit MODEL --text FILE --{name}-depth {depth} --out DIR`"]
        fixes = fixes * trains + [_SKIPPING] * (not stack.routes)
        fix = ", or ".join(fixes) or "choose one of those"
        raise DepthplugError(
            f"--{name}-depth {depth}: this model was trained only for "
            f"{' or '.join(map(str, stack.depths))} {name} layers, and would write nonsense; {fix}"
        )
    if depth not in (None, stack.config.layers):
        combinations.check_stacks({name: stack.config}, {f"{name}_depth": depth})
    return stack.view(depth)
