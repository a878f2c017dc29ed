"""Raw lines in, translations out: the Python API, on which the commands are built."""

import copy
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast, overload

from torch import Tensor

from depthplug.base.arrivals import Arrivals
from depthplug.base.errors import DepthplugError
from depthplug.nn.config import PRECISIONS
from depthplug.nn.masks import padded
from depthplug.nn.model import TranslationModel
from depthplug.search.batch import search_all
from depthplug.search.options import DecodeOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from depthplug.search.shortlist import Shortlist
from depthplug.text.characters import check_characters
from depthplug.text.codec import Codec
from depthplug.text.copying.glossary import Glossary
from depthplug.text.copying.layout import LineReader
from depthplug.text.languages import UNKNOWN_LANGUAGE
from depthplug.text.tags import PublishedTags
from depthplug.text.vocabulary import Vocabulary, list_pairs, split_pair
from depthplug.translator.letters import Letters
from depthplug.translator.pieces import Line
from depthplug.translator.repairing import Repairer
from depthplug.translator.rounds import Outputs, Request, Work, finish, together
from depthplug.translator.translation import Repair, Scored, Translation

FileT = TypeVar("FileT")
logger = logging.getLogger(__name__)

# Lines are sorted by length within a window of this many batches, which bounds the memory.
_WINDOW_BATCHES = 32
_LINE = 256  # A window of long lines is made smaller, to hold so many characters for each.
_MOST_HYPOTHESES = 2**16  # A batch's beams, each squared, add up to no more.
_OPTIONS = [one.name for one in fields(DecodeOptions)]


class Origin(NamedTuple):
    """What a translator keeps of its files.

    Attributes:
        defaults: what an export carries, for all that a call leaves open.
        reload: gives the whole model in another precision, if a policy may choose that.
        reopen: loads it again, and can be pickled.
        on_cut: is called when a depth leaves layers out.
    """

    defaults: Policy | None = None
    reload: Callable[[str], TranslationModel] | None = None
    reopen: "Callable[[], Translator] | None" = None
    on_cut: Callable[[], None] | None = None


class Translator:
    """A loaded model with its text pipeline. `depthplug.load` makes one."""

    def __init__(
        self,
        model: TranslationModel,
        vocabulary: Vocabulary,
        *,
        tokenized: bool = False,
        origin: Origin | None = None,
    ) -> None:
        self.model, self.vocabulary, self.tokenized = model, vocabulary, tokenized
        self._origin = origin or Origin()
        self.defaults, self._reload, *_ = self._origin
        dictionaries = model.encoder.dictionary, model.decoder.dictionary
        positions = model.encoder.config.max_positions
        self.codec = Codec(vocabulary, *dictionaries, positions, tokenized=tokenized)
        self.has_pair = not vocabulary.offered_pairs or model.pair is not None
        self._letters = Letters(self.codec)
        self._files: dict[str, tuple[tuple[int, ...], Any]] = {}
        self._by_pair: dict[str, Translator] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the same files, so no weight goes through a pipe."""
        if self._origin.reopen is None:
            raise DepthplugError("only a translator from depthplug.load can be pickled")
        langs = self.vocabulary.source_lang, self.vocabulary.target_lang
        return _unpickled, (self._origin.reopen, langs if self.has_pair else (), self.tokenized)

    def for_pair(
        self, source_lang: str | None = None, target_lang: str | None = None
    ) -> "Translator":
        """The translator of a multilingual model's one pair that has these languages.

        It shares the weights. Without any language, a translator that has its pair returns itself.
        Of several pairs that fit, it takes that which it was exported or trained for.
        """
        vocabulary = self.vocabulary
        if not vocabulary.offered_pairs:
            langs = vocabulary.source_lang, vocabulary.target_lang
            if (source_lang or langs[0], target_lang or langs[1]) != langs:
                raise DepthplugError(f"this model translates only {'-'.join(langs)}")
            return self
        if self.has_pair and not (source_lang or target_lang):
            return self
        matching = vocabulary.matching_pairs(source_lang, target_lang, "this model")
        traits = self.model.traits
        if (usual := traits.default_pair or traits.block_pair) is not None:
            start, end = split_pair(usual)
            matching = [
                one
                for one in matching
                if (source_lang or one.startswith(f"{start}-"))
                and (target_lang or one.endswith(f"-{end}"))
            ] or matching
        pair, *others = matching
        if others:
            pairs = list_pairs(vocabulary.offered_pairs)
            raise DepthplugError(f"this model translates {pairs}: choose one with -s and -t")
        if pair not in self._by_pair:
            model = self.model.for_pair(pair) if vocabulary.pairs else self.model
            single, defaults = vocabulary.for_pair(pair), self.defaults
            if defaults is not None and single != vocabulary:  # A shortlist serves one pair.
                defaults = replace(defaults, shortlist=None)
            origin = self._origin._replace(defaults=defaults)
            own = Translator(model, single, tokenized=self.tokenized, origin=origin)
            own.has_pair = True
            self._by_pair[pair] = own
        return self._by_pair[pair]

    def for_tokenized_text(self) -> "Translator":
        """The same, but reading and writing tokenised text."""
        other = Translator(self.model, self.vocabulary, tokenized=True, origin=self._origin)
        other.has_pair = self.has_pair
        return other

    @property
    def pair(self) -> str:
        return f"{self.vocabulary.source_lang}-{self.vocabulary.target_lang}"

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
        plan, glossary = own._plan(decoding), own.glossary(decoding.glossary)
        translations = own._translations(plan, lines, decoding, glossary)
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
        # A model without languages may do anything with its line, such as summarise it.
        tags, is_named = self.vocabulary.tags, self.vocabulary.target_lang != UNKNOWN_LANGUAGE
        is_prompted = isinstance(tags, PublishedTags) and tags.has_prompts
        translates = (own.pop("split_sentences", True) and not is_prompted) or is_named
        own["bare"] = not (
            translates or given.get("glossary") is not None or given.get("split_sentences")
        )
        own["split_sentences"] = not given.get("bare", own["bare"])
        return DecodeOptions(**{**own, **given, "policy_file": policy})

    def plan(self, **options: Any) -> Plan:
        """Check the options of `translate` against the model."""
        return self._plan(self.options(**options))

    def _plan(self, options: DecodeOptions) -> Plan:
        model, policy = self.model, options.policy()
        if self._reload and policy.precision and PRECISIONS[policy.precision] != model.precision:
            other = self._reload(policy.precision)
            model = other if model.pair is None else other.for_pair(model.pair)
        read = partial(Shortlist.read, vocabulary=self.vocabulary)
        shortlist = self._read("shortlist", options.shortlist, read) if options.shortlist else None
        plan = Plan(model, policy, shortlist=shortlist, draft=options.draft)
        if self.has_pair:
            plan.check_pair(self.pair)
        if self._origin.on_cut and any(x.depth < x.config.layers for x in plan.model.parts):
            self._origin.on_cut()
        return plan

    def glossary(self, given: Any) -> Glossary | None:
        """From the option of that name."""
        if isinstance(given, Glossary | None):
            return given
        if isinstance(given, Mapping):
            return Glossary(given)
        langs = self.vocabulary.source_lang, self.vocabulary.target_lang
        return self._read("glossary", given, partial(Glossary.read, langs=langs))

    def _read(self, option: str, path: Any, read: Callable[[Any], FileT]) -> FileT:
        """The latest file is kept until it changes, as reading costs more than a sentence."""
        if not isinstance(path, str | os.PathLike):
            raise DepthplugError(f"--{option} must be a file's name, not {type(path).__name__}")
        try:
            status = os.stat(path)
        except OSError as error:
            raise DepthplugError(f"--{option} {path}: {error.strerror}") from error
        key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        if (known := self._files.get(option)) is None or known[0] != key:
            known = self._files[option] = key, read(path)  # Another thread may replace it.
        return cast(FileT, known[1])

    def source_tokens(self, line: str) -> list[list[int]]:
        """The token indices of a line, in one piece if it fits the model. A blank one has none."""
        return self.codec.encode(line, split=False).pieces

    def _windows(self, lines: Iterable[str], options: DecodeOptions) -> Iterator[list[str]]:
        """A window also ends where a pipe falls silent."""
        size = 1 if options.batch_size == 1 else options.batch_size * _WINDOW_BATCHES
        window, characters = [], 0
        for number, line in enumerate(lines, 1):
            if not isinstance(line, str):
                raise DepthplugError(f"line {number} is of type {type(line).__name__}, not str")
            check_characters(line, f"line {number}")
            window.append(line)
            is_full = len(window) == size or (characters := characters + len(line)) > size * _LINE
            if is_full or (isinstance(lines, Arrivals) and lines.pauses()):
                yield window
                window, characters = [], 0
        if window:
            yield window

    def _translations(
        self, plan: Plan, lines: Iterable[str], options: DecodeOptions, glossary: Glossary | None
    ) -> Iterator[Translation]:
        codec, repairer = self.codec, Repairer(plan.model, self.codec, self._letters, options)
        read = LineReader(
            codec.source_text, codec.source_alphabet, glossary, options.split_sentences
        )

        def bare(line: str) -> Work[Line]:
            sources, sentences = codec.encode(line, split=options.split_sentences)
            pieces = yield from together(repairer.piece(Request(one)) for one in sources)

            def text(ranks: Sequence[int]) -> str:
                chosen = zip(pieces, ranks, strict=True)
                return codec.decode(codec.spell(one.outputs[rank].tokens) for one, rank in chosen)

            return Line(pieces, text, [Repair("too long", line)] * (len(pieces) > sentences))

        for window in self._windows(lines, options):
            works = map(bare, window) if options.bare else map(repairer.line, map(read, window))
            for line in finish(together(works), partial(self._search, plan, options)):
                yield line.translation(codec, plan.cost, options.nbest)

    def _search(self, plan: Plan, options: DecodeOptions, batch: list[Request]) -> Outputs:
        if batch[0].wide:
            plan = copy.copy(plan)
            plan.shortlist = None
        codec, positions = self.codec, self.model.decoder.config.max_positions
        limits = [options.limit(len(one.tokens), positions) for one in batch]
        rules = replace(options, unkpen=None) if batch[0].known else options
        size = min(options.batch_size, max(_MOST_HYPOTHESES // options.beam**2, 1))
        sources = [one.tokens for one in batch]
        return search_all(plan, sources, rules, limits, size, codec.prefix, codec.start)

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


def _unpickled(
    reopen: Callable[[], Translator], langs: tuple[str, ...], tokenized: bool
) -> Translator:
    translator = reopen().for_pair(*langs) if langs else reopen()
    return translator.for_tokenized_text() if tokenized else translator
