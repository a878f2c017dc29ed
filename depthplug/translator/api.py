"""Raw lines in, translations out: the Python API, on which the commands are built."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any

import torch
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.generators.plan import Plan
from depthplug.generators.sequence_generator import search
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.search.beam import Hypothesis
from depthplug.search.options import DecodeOptions
from depthplug.search.policy import Policy
from depthplug.search.shortlist import Shortlist
from depthplug.text.pieces import cut_into_pieces
from depthplug.text.processor import TextProcessor
from depthplug.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# Lines are sorted by length within a window of this many batches, which bounds the memory.
_WINDOW_BATCHES = 32
# A batch of long lines is made smaller, to hold this many source tokens per line asked for.
_TOKENS_PER_LINE = 64


@dataclass(frozen=True)
class Translation:
    """One line's translation.

    Attributes:
        tokens: how many were generated, end-of-sentence tokens included.
        pieces: in how many parts the line was translated. A blank line has none.
        reached_limit: whether an output was stopped by the length limit.
        symbols: the generated tokens, as the dictionary spells them.
        exits: for each, the decoder depth that predicted it.
        log_probs: for each, its log-probability in nats.
        encoder_depths: for each piece.
        flops: of the decoder, by the count of `DecoderCost`.
        drafts: how many drafted tokens were accepted, and how many were checked.
    """

    text: str
    tokens: int
    pieces: int
    reached_limit: bool
    symbols: tuple[str, ...] = ()
    exits: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    encoder_depths: tuple[int | None, ...] = ()
    flops: int = 0
    drafts: tuple[int, int] = (0, 0)


class Translator:
    """A loaded model with its text pipeline. `depthplug.load` makes one."""

    def __init__(self, model: DepthTransformerModel, vocabulary: Vocabulary) -> None:
        self.model = model
        self.vocabulary = vocabulary
        self._source_text = TextProcessor(vocabulary, vocabulary.source_lang)
        self._target_text = TextProcessor(vocabulary, vocabulary.target_lang)
        self._source_limit = model.encoder.max_positions() - 1  # one is for the end of sentence
        self._shortlists: dict[tuple[int, ...], Shortlist] = {}
        self._by_pair: dict[str, Translator] = {}

    def for_pair(
        self, source_lang: str | None = None, target_lang: str | None = None
    ) -> "Translator":
        """The translator of a multilingual model's one pair that has these languages.

        It shares the weights. Without any language, a translator that has its pair returns itself.
        """
        vocabulary = self.vocabulary
        if not vocabulary.pairs:
            own = vocabulary.source_lang, vocabulary.target_lang
            if (source_lang or own[0], target_lang or own[1]) != own:
                raise DepthplugError(f"this model translates only {'-'.join(own)}")
            return self
        if self.model.pair and not (source_lang or target_lang):
            return self
        pair, *others = vocabulary.matching_pairs(source_lang, target_lang, "this model")
        if others:
            pairs = ", ".join(vocabulary.pairs)
            raise DepthplugError(f"this model translates {pairs}: choose one with -s and -t")
        if pair not in self._by_pair:
            self._by_pair[pair] = Translator(self.model.for_pair(pair), vocabulary.for_pair(pair))
        return self._by_pair[pair]

    @property
    def encoder_layers(self) -> int:
        return self.model.encoder.config.layers

    @property
    def decoder_layers(self) -> int:
        return self.model.decoder.config.layers

    def translate(self, lines: Iterable[str], **options: Any) -> list[str]:
        """One translation per line, in order.

        The options are the fields of `DecodeOptions`, and the two arguments of `for_pair`.
        """
        return [translation.text for translation in self.stream(lines, **options)]

    def stream(
        self, lines: Iterable[str], *, warn: bool = True, **options: Any
    ) -> Iterator[Translation]:
        """As `translate`, but lazy. With `batch_size=1`, each line is answered as it arrives.

        Args:
            warn: log the lines that were cut into pieces or reached the length limit.
        """
        if isinstance(lines, str | bytes):
            raise DepthplugError("translate takes a list of lines, not one string")
        own = self.for_pair(options.pop("source_lang", None), options.pop("target_lang", None))
        plan, decoding = own.plan(**options), DecodeOptions(**options)
        translations = (
            translation
            for window in own._windows(lines, decoding.batch_size)
            for translation in own._translate_window(plan, window, decoding)
        )
        return self._with_warnings(translations) if warn else translations

    def plan(self, **options: Any) -> Plan:
        """Check the options of `translate` against the model."""
        known = [option.name for option in fields(DecodeOptions)]
        for name in options.keys() - set(known):
            raise DepthplugError(f"unknown option '{name}': the options are {', '.join(known)}")
        given = DecodeOptions(**options)
        shortlist = None if given.shortlist is None else self._shortlist(given.shortlist)
        return Plan(self.model, Policy.from_flags(given), shortlist=shortlist, draft=given.draft)

    def _shortlist(self, path: str | os.PathLike[str]) -> Shortlist:
        """The latest file is kept until it changes, as reading costs more than a sentence."""
        try:
            status = os.stat(path)
        except OSError as error:
            raise DepthplugError(f"--shortlist {path}: {error.strerror}") from error
        key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        if (shortlist := self._shortlists.get(key)) is None:  # Another thread may replace them.
            shortlist = Shortlist.read(path, self.vocabulary)
            self._shortlists = {key: shortlist}
        return shortlist

    def source_tokens(self, line: str) -> list[list[int]]:
        """The token indices of each piece of a line. A blank line has no piece."""
        dictionary, text = self.model.encoder.dictionary, self._source_text
        symbols = text.encode(line)
        pieces = cut_into_pieces(symbols, self._source_limit, text.segmenter) if symbols else []
        return [[*map(dictionary.index, one), dictionary.eos()] for one in pieces]

    def target_tokens(self, line: str) -> list[int]:
        """The token indices of a reference translation."""
        dictionary = self.model.decoder.dictionary
        return [*map(dictionary.index, self._target_text.encode(line)), dictionary.eos()]

    def _windows(self, lines: Iterable[str], batch_size: int) -> Iterator[list[list[list[int]]]]:
        """Runs of lines, each line as the token indices of its pieces."""
        size = 1 if batch_size == 1 else batch_size * _WINDOW_BATCHES
        window, tokens = [], 0
        for number, line in enumerate(lines, 1):
            if not isinstance(line, str):
                raise DepthplugError(f"line {number} is of type {type(line).__name__}, not str")
            window.append(self.source_tokens(line))
            tokens += sum(len(piece) - 1 for piece in window[-1])
            if len(window) == size or tokens > size * _TOKENS_PER_LINE:
                yield window
                window, tokens = [], 0
        if window:
            yield window

    def _translate_window(
        self, plan: Plan, window: list[list[list[int]]], options: DecodeOptions
    ) -> Iterator[Translation]:
        sources = [piece for line in window for piece in line]
        limits = [options.limit(len(one), self.model.max_decoder_positions()) for one in sources]
        outputs: dict[int, Hypothesis] = {}
        for batch in batches([len(one) for one in sources], options.batch_size):
            tokens = self.pad([sources[place] for place in batch])
            found = search([plan], tokens, options, [limits[place] for place in batch])
            outputs.update((place, best[0]) for place, best in zip(batch, found, strict=True))

        start, spell = 0, self.model.decoder.dictionary.symbols
        for line in window:
            places = range(start, start + len(line))
            start += len(line)
            pieces = [outputs[place] for place in places]
            yield Translation(
                text=" ".join(filter(None, (self._text(one.tokens) for one in pieces))),
                tokens=sum(len(one.tokens) for one in pieces),
                pieces=len(line),
                reached_limit=any(len(outputs[place].tokens) > limits[place] for place in places),
                symbols=tuple(spell[token] for one in pieces for token in one.tokens),
                exits=tuple(depth for one in pieces for depth in one.exits),
                log_probs=tuple(b - a for one in pieces for a, b in pairwise([0.0, *one.totals])),
                encoder_depths=tuple(one.encoder_depth for one in pieces),
                flops=sum(plan.cost.flops(outputs[one].exits, len(sources[one])) for one in places),
                drafts=(sum(one.drafts[0] for one in pieces), sum(one.drafts[1] for one in pieces)),
            )

    def pad(self, rows: Sequence[list[int]], *, left: bool = True) -> Tensor:
        """Token indices as one (batch, time) tensor on the model's device."""
        device = self.model.encoder.embed_tokens.weight.device
        tensors = [torch.tensor(row, device="cpu") for row in rows]
        return collate_tokens(tensors, self.model.encoder.pad, left_pad=left).to(device)

    def _text(self, tokens: list[int]) -> str:
        dictionary = self.model.decoder.dictionary
        silent = dictionary.eos(), dictionary.bos()
        return self._target_text.decode([dictionary[one] for one in tokens if one not in silent])

    def tokenised(self, translation: Translation) -> str:
        """Its text as the model spells it: with the subwords joined, but not detokenised."""
        dictionary = self.model.decoder.dictionary
        silent = dictionary.eos_word, dictionary.bos_word
        symbols = [one for one in translation.symbols if one not in silent]
        return self._target_text.segmenter.join(symbols)

    def warn_of_pieces(self, number: int, translation: Translation) -> None:
        """Log it if the line `number` was too long to be translated whole."""
        if translation.pieces > 1:
            logger.warning(
                "line %d is longer than the model's limit of %d tokens, "
                "and was translated in %d pieces",
                number,
                self._source_limit,
                translation.pieces,
            )

    def _with_warnings(self, translations: Iterator[Translation]) -> Iterator[Translation]:
        for number, translation in enumerate(translations, 1):
            self.warn_of_pieces(number, translation)
            if translation.reached_limit:
                logger.warning(
                    "line %d: the translation reached its length limit and may be cut off "
                    "(see --max-len-a and --max-len-b)",
                    number,
                )
            yield translation


def batches(lengths: list[int], size: int) -> Iterator[list[int]]:
    """Places in `lengths`, grouped so that a batch has little padding."""
    batch: list[int] = []
    for place in sorted(range(len(lengths)), key=lengths.__getitem__):
        too_many_tokens = (len(batch) + 1) * lengths[place] > size * _TOKENS_PER_LINE
        if batch and (len(batch) == size or too_many_tokens):
            yield batch
            batch = []
        batch.append(place)
    if batch:
        yield batch
