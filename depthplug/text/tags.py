"""The language tokens of a stock multilingual model, and where they stand in a sentence."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Frame:
    """The symbols around one language pair's sentences. None is the end-of-sentence symbol.

    Attributes:
        start: the decoder's first input.
        target_prefix: what every output is made to start with.
    """

    source_prefix: tuple[str, ...] = ()
    source_end: str | None = None
    start: str | None = None
    target_prefix: tuple[str, ...] = ()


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
