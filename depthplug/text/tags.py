"""The language tokens of a stock or a published model, and where they stand in a sentence."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from depthplug.text.languages import UNKNOWN_LANGUAGE

SOURCE, TARGET, EOS = "{source}", "{target}", "</s>"
NO_PAIR = f"{UNKNOWN_LANGUAGE}-{UNKNOWN_LANGUAGE}"


class Frame(NamedTuple):
    """The symbols around one language pair's sentences. None is the end-of-sentence symbol.

    Attributes:
        source_suffix: what stands before the source's end.
        start: the decoder's first input.
        target_prefix: what every output is made to start with.
    """

    source_prefix: tuple[str, ...] = ()
    source_suffix: tuple[str, ...] = ()
    source_end: str | None = None
    start: str | None = None
    target_prefix: tuple[str, ...] = ()


TAGS_FIRST = Frame(source_prefix=(SOURCE,), target_prefix=(TARGET,))
TAGS_LAST = Frame(source_suffix=(EOS,), source_end=SOURCE, start=TARGET)


@dataclass(frozen=True, kw_only=True)
class LanguageTags:
    """The settings of fairseq's `translation_multi_simple_epoch`.

    Attributes:
        pairs: every source language of training with every target language.
        symbols: those that fairseq adds to each dictionary which lacks them, in order.
        style: a language's token, with {} for its code.
        on_source: "src" or "tgt": whose token a source carries, if any.
        on_target: whether a target carries its language's.
        replace_ends: whether they replace the end-of-sentence symbol, or come first.
    """

    pairs: tuple[str, ...]
    symbols: tuple[str, ...]
    style: str
    on_source: str | None
    on_target: bool
    replace_ends: bool

    def frame(self, source_lang: str, target_lang: str) -> Frame:
        named = source_lang if self.on_source == "src" else target_lang
        source = self.style.format(named) if self.on_source else None
        target = self.style.format(target_lang) if self.on_target else None
        if self.replace_ends:
            return Frame(source_end=source, start=target)
        return Frame(
            source_prefix=(source,) if source else (), target_prefix=(target,) if target else ()
        )


@dataclass(frozen=True, kw_only=True)
class PublishedTags:
    """Those of a model whose dictionaries hold them already.

    Attributes:
        listed: its pairs. Without any, it translates between all languages of `tokens`.
        layout: the frame of every pair, in which `SOURCE` and `TARGET` stand for their tokens.
        tokens: by language. Those of a target may be a prompt in words, and are then by pair.
    """

    listed: tuple[str, ...] = ()
    layout: Frame
    tokens: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    symbols = ()

    @classmethod
    def between(cls, tokens: Mapping[str, tuple[str, ...]], layout: Frame) -> "PublishedTags":
        return cls(layout=layout, tokens=tokens)

    @classmethod
    def without_languages(cls, layout: Frame) -> "PublishedTags":
        return cls(listed=(NO_PAIR,), layout=layout)

    @property
    def has_languages(self) -> bool:
        return self.listed != (NO_PAIR,)

    @property
    def has_prompts(self) -> bool:
        return any("-" in one for one in self.tokens)

    @cached_property
    def pairs(self) -> tuple[str, ...]:
        every = (f"{a}-{b}" for a, b in product(self.tokens, repeat=2) if a != b)
        return self.listed or tuple(every)

    def frame(self, source_lang: str, target_lang: str) -> Frame:
        tokens, layout = self.tokens, self.layout
        prompt = tokens.get(f"{source_lang}-{target_lang}", tokens.get(target_lang, ()))
        own = {SOURCE: tokens.get(source_lang, ()), TARGET: prompt}

        def filled(*symbols: str) -> tuple[str, ...]:
            return tuple(each for one in symbols for each in own.get(one, (one,)))

        return Frame(
            source_prefix=filled(*layout.source_prefix),
            source_suffix=filled(*layout.source_suffix),
            source_end=layout.source_end and filled(layout.source_end)[0],
            start=layout.start and filled(layout.start)[0],
            target_prefix=filled(*layout.target_prefix),
        )


Tags = LanguageTags | PublishedTags


def tags_record(tags: Tags) -> dict[str, Any]:
    """As JSON has it."""
    layout = {"layout": tags.layout._asdict()} if isinstance(tags, PublishedTags) else {}
    return {**asdict(tags), **layout}


def read_tags(record: Mapping[str, Any]) -> Tags:
    """The inverse of `tags_record`."""

    def frozen(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: frozen(one) for key, one in value.items()}
        return tuple(value) if isinstance(value, list) else value

    if "layout" not in (own := frozen(record)):
        return LanguageTags(**own)
    return PublishedTags(**{**own, "layout": Frame(**own["layout"])})
