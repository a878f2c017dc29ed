"""Raw lines in, translations out: the Python API, on which the commands are built."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import pairwise
from typing import Any, overload

from torch import Tensor

from depthplug.base.errors import DepthplugError
from depthplug.nn.config import PRECISIONS
from depthplug.nn.masks import padded
from depthplug.nn.model import TranslationModel
from depthplug.search.batch import search
from depthplug.search.hypotheses import Hypothesis
from depthplug.search.nbest import best_combinations
from depthplug.search.options import DecodeOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from depthplug.search.shortlist import Shortlist
from depthplug.text.characters import check_characters
from depthplug.text.codec import Codec, Encoded
from depthplug.text.vocabulary import Vocabulary, list_pairs
from depthplug.translator.translation import Scored, Translation

logger = logging.getLogger(__name__)

# Lines are sorted by length within a window of this many batches, which bounds the memory.
_WINDOW_BATCHES = 32
# A batch of long lines is made smaller, to hold this many source tokens per line asked for.
_TOKENS_PER_LINE = 64
_OPTIONS = [one.name for one in fields(DecodeOptions)]


class Translator:
    """A loaded model with its text pipeline. `depthplug.load` makes one."""

    def __init__(
        self,
        model: TranslationModel,
        vocabulary: Vocabulary,
        *,
        tokenized: bool = False,
        defaults: Policy | None = None,
        reload: Callable[[str], TranslationModel] | None = None,
    ) -> None:
        """
        Args:
            defaults: what an export carries, for all that a call leaves open.
            reload: gives the whole model in another precision, if a policy may choose that.
        """
        self.model, self.vocabulary, self.tokenized = model, vocabulary, tokenized
        self.defaults, self._reload = defaults, reload
        dictionaries = model.encoder.dictionary, model.decoder.dictionary
        positions = model.encoder.config.max_positions
        self.codec = Codec(vocabulary, *dictionaries, positions, tokenized=tokenized)
        self._has_pair = not vocabulary.offered_pairs or model.pair is not None
        self._shortlists: dict[tuple[int, ...], Shortlist] = {}
        self._by_pair: dict[str, Translator] = {}

    def for_pair(
        self, source_lang: str | None = None, target_lang: str | None = None
    ) -> "Translator":
        """The translator of a multilingual model's one pair that has these languages.

        It shares the weights. Without any language, a translator that has its pair returns itself.
        Of several pairs that fit, a retrofitted model takes the one that it was retrofitted for.
        """
        vocabulary = self.vocabulary
        if not vocabulary.offered_pairs:
            langs = vocabulary.source_lang, vocabulary.target_lang
            if (source_lang or langs[0], target_lang or langs[1]) != langs:
                raise DepthplugError(f"this model translates only {'-'.join(langs)}")
            return self
        if self._has_pair and not (source_lang or target_lang):
            return self
        matching = vocabulary.matching_pairs(source_lang, target_lang, "this model")
        pair, *others = [one for one in matching if one == self.model.traits.block_pair] or matching
        if others:
            pairs = list_pairs(vocabulary.offered_pairs)
            raise DepthplugError(f"this model translates {pairs}: choose one with -s and -t")
        if pair not in self._by_pair:
            model = self.model.for_pair(pair) if vocabulary.pairs else self.model
            single, defaults = vocabulary.for_pair(pair), self.defaults
            if defaults is not None and single != vocabulary:  # A shortlist serves one pair.
                defaults = replace(defaults, shortlist=None)
            rest: dict[str, Any] = {"defaults": defaults, "reload": self._reload}
            own = Translator(model, single, tokenized=self.tokenized, **rest)
            own._has_pair = True
            self._by_pair[pair] = own
        return self._by_pair[pair]

    def for_tokenized_text(self) -> "Translator":
        """The same, but reading and writing tokenised text."""
        rest: dict[str, Any] = {"defaults": self.defaults, "reload": self._reload}
        other = Translator(self.model, self.vocabulary, tokenized=True, **rest)
        other._has_pair = self._has_pair
        return other

    @property
    def encoder_layers(self) -> int:
        return self.model.encoder.ceiling

    @property
    def decoder_layers(self) -> int:
        return self.model.decoder.ceiling

    @overload
    def translate(
        self, lines: Iterable[str], *, nbest: int, **options: Any
    ) -> list[list[Scored]]: ...

    @overload
    def translate(
        self, lines: Iterable[str], *, nbest: None = None, **options: Any
    ) -> list[str]: ...

    def translate(self, lines: Iterable[str], *, nbest: int | None = None, **options: Any) -> Any:
        """One translation per line, in order. With `nbest`, each line gets a list with scores.

        The options are the fields of `DecodeOptions`, and the two arguments of `for_pair`.
        """
        found = self.stream(lines, nbest=nbest, **options)
        return [one.text if nbest is None else list(one.nbest) for one in found]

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
        decoding = own.options(**options)
        plan = own._plan(decoding)
        translations = (
            translation
            for window in own._windows(lines, decoding)
            for translation in own._translate_window(plan, window, decoding)
        )
        return own._with_warnings(translations) if warn else translations

    def options(self, **given: Any) -> DecodeOptions:
        """Those of `translate`. The rest come from a policy file, `defaults` or the model."""
        for name in given.keys() - set(_OPTIONS):
            raise DepthplugError(f"unknown option '{name}': the options are {', '.join(_OPTIONS)}")
        policy, defaults = given.get("policy_file"), self.defaults
        if policy is not None and not isinstance(policy, Policy):
            policy = Policy.read(policy)
        elif policy is None and defaults is not None:
            policy = defaults
            if given.get("exit_policy") not in (None, defaults.exit_policy) or given.get(
                "draft_depth"
            ):
                policy = Policy(
                    encoder_depth=policy.encoder_depth, decoder_depth=policy.decoder_depth
                )
        for name in "beam", "shortlist":
            found = [given.pop(name, None), *(getattr(x, name, None) for x in (policy, defaults))]
            if (first := next((one for one in found if one is not None), None)) is not None:
                given[name] = first
        own = dict(self.model.traits.generation)
        if given.get("unnormalized"):
            own.pop("lenpen", None)
        return DecodeOptions(**{**own, **given, "policy_file": policy})

    def plan(self, **options: Any) -> Plan:
        """Check the options of `translate` against the model."""
        return self._plan(self.options(**options))

    def _plan(self, options: DecodeOptions) -> Plan:
        model, policy = self.model, options.policy()
        if self._reload and policy.precision and PRECISIONS[policy.precision] != model.precision:
            other = self._reload(policy.precision)
            model = other if model.pair is None else other.for_pair(model.pair)
        shortlist = self._shortlist(options.shortlist) if options.shortlist else None
        plan = Plan(model, policy, shortlist=shortlist, draft=options.draft)
        if self._has_pair:
            plan.check_pair(f"{self.vocabulary.source_lang}-{self.vocabulary.target_lang}")
        return plan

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
        """The token indices of a line, in one piece if it fits the model. A blank one has none."""
        return self.codec.encode(line, split=False).pieces

    def _windows(self, lines: Iterable[str], options: DecodeOptions) -> Iterator[list[Encoded]]:
        size = 1 if options.batch_size == 1 else options.batch_size * _WINDOW_BATCHES
        window, tokens = [], 0
        for number, line in enumerate(lines, 1):
            if not isinstance(line, str):
                raise DepthplugError(f"line {number} is of type {type(line).__name__}, not str")
            check_characters(line, f"line {number}")
            window.append(self.codec.encode(line, split=options.split_sentences))
            tokens += sum(len(piece) - 1 for piece in window[-1].pieces)
            if len(window) == size or tokens > size * _TOKENS_PER_LINE:
                yield window
                window, tokens = [], 0
        if window:
            yield window

    def _translate_window(
        self, plan: Plan, window: list[Encoded], options: DecodeOptions
    ) -> Iterator[Translation]:
        sources, codec = [piece for line in window for piece in line.pieces], self.codec
        positions = self.model.decoder.config.max_positions
        limits = [options.limit(len(one), positions) for one in sources]
        outputs: dict[int, list[Hypothesis]] = {}
        for batch in batches([len(one) for one in sources], options.batch_size):
            tokens, prefixes = self.pad([sources[x] for x in batch]), [codec.prefix] * len(batch)
            found = search(
                [plan], tokens, options, [limits[x] for x in batch], prefixes, codec.start
            )
            outputs.update(zip(batch, (best[: options.nbest or 1] for best in found), strict=True))

        start = 0
        for line in window:
            places = range(start, start := start + len(line.pieces))
            ranked = self._ranked([outputs[place] for place in places], options.nbest or 1)
            best = {place: outputs[place][0] for place in places}
            pieces = best.values()
            yield Translation(
                text=ranked[0].text,
                tokens=sum(len(one.tokens) for one in pieces),
                pieces=len(pieces),
                reached_limit=any(len(best[place].tokens) > limits[place] for place in places),
                symbols=tuple(codec.spell(token for one in pieces for token in one.tokens)),
                exits=tuple(depth for one in pieces for depth in one.exits),
                log_probs=tuple(b - a for one in pieces for a, b in pairwise([0.0, *one.totals])),
                encoder_depths=tuple(one.encoder_depth for one in pieces),
                flops=sum(plan.cost.flops(best[one].exits, len(sources[one])) for one in places),
                drafts=(sum(one.drafts[0] for one in pieces), sum(one.drafts[1] for one in pieces)),
                was_cut=len(pieces) > line.sentences,
                score=ranked[0].score,
                nbest=tuple(ranked) if options.nbest else (),
            )

    def _ranked(self, pieces: list[list[Hypothesis]], count: int) -> list[Scored]:
        """A line's best translations, from the outputs of each of its pieces."""
        ranked = []
        for ranks in best_combinations([[one.score for one in each] for each in pieces], count):
            chosen = [each[rank] for each, rank in zip(pieces, ranks, strict=True)]
            text = self.codec.decode(self.codec.spell(one.tokens) for one in chosen)
            ranked.append(Scored(text, sum(one.score for one in chosen) / max(len(chosen), 1)))
        return ranked

    def pad(self, rows: Sequence[list[int]], *, left: bool = True) -> Tensor:
        """Token indices as one (batch, time) tensor on the model's device."""
        return padded(rows, self.model.encoder.pad, self.model.encoder.device, left=left)

    def warn_of_pieces(self, number: int, translation: Translation) -> None:
        """Log it if a sentence of the line `number` was too long to be translated whole."""
        if translation.was_cut:
            logger.warning(
                "line %d is longer than the model's limit of %d tokens, "
                "and was translated in %d pieces",
                number,
                self.codec.limit,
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
