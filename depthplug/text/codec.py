"""From a line to the token indices that a translation model reads, and from its output to text."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from depthplug.base.errors import DepthplugError
from depthplug.text.capitals import Recaser
from depthplug.text.copying.alphabet import Alphabet
from depthplug.text.dictionary import Dictionary
from depthplug.text.pieces import cut_into_pieces
from depthplug.text.processor import TextProcessor
from depthplug.text.sentences import join_sentences
from depthplug.text.tags import EOS, PublishedTags
from depthplug.text.vocabulary import Vocabulary

UNWRITTEN = "\ufffd"
"""It stands for an <unk> of a model that would show nothing there."""


class Encoded(NamedTuple):
    """A line's pieces. There are more of them than `sentences` if one was too long."""

    pieces: list[list[int]]
    sentences: int


class Codec:
    """Of the language pair that `vocabulary` names.

    Attributes:
        before, after: what stands around a source's symbols, with its end.
        limit: the most symbols of a source piece.
        start: the decoder's first input.
        prefix: what the search must begin each output with.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        source: Dictionary,
        target: Dictionary,
        positions: int,
        *,
        tokenized: bool = False,
    ) -> None:
        self.source_text = TextProcessor(
            vocabulary, vocabulary.source_lang, source=True, tokenized=tokenized
        )
        self.target_text = TextProcessor(vocabulary, vocabulary.target_lang, tokenized=tokenized)
        self._source, self._target, frame = source, target, vocabulary.frame
        self.before = list(map(source.index, frame.source_prefix))
        self.after = list(map(source.index, [*frame.source_suffix, frame.source_end or EOS]))
        self.limit = positions - len(self.before) - len(self.after)
        if self.limit < 1:
            raise DepthplugError(
                f"the model has {positions} positions, which its own tokens or its prompt fill"
            )
        self.start = target.index(frame.start) if frame.start else target.eos()
        self.prefix = list(map(target.index, frame.target_prefix))
        self._silent = {target.symbols[one] for one in (target.bos(), target.eos())}
        self._silent.update(vocabulary.language_tokens, frame.target_prefix)
        if isinstance(vocabulary.tags, PublishedTags):  # Its search may choose this one.
            self._silent.add(target.symbols[target.unk()])
        self.source_alphabet = Alphabet(self.source_text, source)
        self.target_alphabet = Alphabet(self.target_text, target)
        self.recased, self.is_cased = (
            Recaser(self.source_text, source),
            not vocabulary.pipeline.lowercase,
        )

    def encode(self, line: str, *, split: bool) -> Encoded:
        """A blank line has no piece."""
        text = self.source_text
        sentences = list(filter(None, map(text.encode, text.sentences(line) if split else [line])))
        pieces = (x for one in sentences for x in cut_into_pieces(one, self.limit, text.segmenter))
        return Encoded(list(map(self.source_indices, pieces)), len(sentences))

    def source_indices(self, symbols: Sequence[str]) -> list[int]:
        return [*self.before, *map(self._source.index, symbols), *self.after]

    def encode_target(self, line: str) -> list[int]:
        """A reference translation, with its end."""
        return [*self.target_indices(self.target_text.encode(line)), self._target.eos()]

    def target_indices(self, symbols: Iterable[str]) -> list[int]:
        return list(map(self._target.index, symbols))

    def spell(self, tokens: Iterable[int]) -> list[str]:
        return [self._target.symbols[one] for one in tokens]

    def decode(self, pieces: Iterable[Sequence[str]]) -> str:
        """One line, from the symbols of each piece's output."""
        return join_sentences(self.target_text.decode(self._spoken(one)) for one in pieces)

    def hides_unknown(self, tokens: Sequence[int]) -> bool:
        return self._target.unk() in tokens and "<unk>" in self._silent

    def decode_whole(self, tokens: Sequence[int]) -> str:
        """One piece's text, with `UNWRITTEN` for what `decode` would leave out."""
        symbols = self.spell(tokens)
        if not self.hides_unknown(tokens):
            return self.decode([symbols])
        # A letter goes through every later step as the missing one would.
        letter = next((x for x in self._rare_letters if x not in "".join(symbols)), None)
        text = self.decode([[letter or "" if one == "<unk>" else one for one in symbols]])
        return text.replace(letter, UNWRITTEN) if letter else text

    @cached_property
    def _rare_letters(self) -> list[str]:
        return [one for one in reversed(self._target.symbols) if len(one) == 1 and one.isalpha()]

    def words(self, symbols: Sequence[str]) -> str:
        """With the subwords joined, but not detokenised."""
        return self.target_text.segmenter.join(self._spoken(symbols))

    def _spoken(self, symbols: Sequence[str]) -> list[str]:
        return [one for one in symbols if one not in self._silent]
